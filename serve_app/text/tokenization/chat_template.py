"""Renders a chat template exactly as the engine does."""

from typing import Any

from transformers.utils.chat_template_utils import _compile_jinja_template, render_jinja_template

from serve_app.config.pools import BackendName
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import Prompt
from serve_app.text.tokenization.content_format import has_content_loop
from serve_app.text.tokenization.conversation import TEMPLATE_INPUT_FORMATS, build_tool_definitions


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, Any]) -> None:
        self._source = source
        self._special_tokens = special_tokens
        tree = _compile_jinja_template(source).environment.parse(source)
        self._expects_parts = has_content_loop(tree)
        self._supports_developer_role = "'developer'" in source or '"developer"' in source

    def render_prompt(self, prompt: Prompt, backend: BackendName) -> str:
        input_format, options = TEMPLATE_INPUT_FORMATS[backend], prompt.render_options
        turns = input_format.build_conversation(
            prompt.messages, self._expects_parts, self._supports_developer_role
        )
        try:
            rendered_texts, _ = render_jinja_template(
                conversations=[turns],
                tools=build_tool_definitions(options.tools, input_format.omits_null_tool_fields),
                chat_template=self._source,
                **self._special_tokens | input_format.build_variables(options),
            )
        except Exception as error:
            # A template can raise any exception on unusual input. vLLM also returns 400.
            raise BadRequestError(
                f"The model's chat template rejected these messages: {error!s:.200}", "messages"
            ) from None
        return str(rendered_texts[0])
