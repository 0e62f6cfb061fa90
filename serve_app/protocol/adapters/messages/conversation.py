"""Translates `system` and `messages`."""

from collections.abc import Iterator, Sequence

import msgspec

from serve_app.common.preemption import check_preemption
from serve_app.protocol.adapters.conversation_builder import (
    AddedText,
    Content,
    ContentPart,
    ConversationBuilder,
    OmittedText,
)
from serve_app.protocol.adapters.messages.schema import (
    Block,
    DocumentBlock,
    ImageBlock,
    InputMessage,
    RedactedThinkingBlock,
    SearchResultBlock,
    Source,
    TextBlock,
    ThinkingBlock,
    ToolAdditionBlock,
    ToolByValue,
    ToolReferenceBlock,
    ToolRemovalBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from serve_app.protocol.adapters.messages.signature import decode_signature
from serve_app.protocol.adapters.messages.tools import ToolSet
from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import MAX_MESSAGES, remove_billing_header

_TOOL_ERROR_TEXT = "The tool call failed."


class ConversationTranslator:
    def __init__(self, tools: ToolSet) -> None:
        self.builder = ConversationBuilder()
        # Whether the conversation ends with the start of the assistant's answer.
        self.has_prefill = False
        self._tools = tools

    def add_system(self, system: str | Sequence[Block], path: str, index: int | None) -> None:
        parts: list[ContentPart] = []
        for block_index, block in enumerate(_get_blocks(system)):
            block_path = f"{path}.content[{block_index}]"
            match block:
                case TextBlock():
                    text = remove_billing_header(block.text)
                    parts += [OmittedText(len(block.text) - len(text)), text]
                case ToolAdditionBlock(tool=ToolByValue(definition=tool)):
                    self._tools.define_tool(tool, f"{block_path}.tool.definition")
                    self._tools.offer_tool(tool.name)
                case ToolAdditionBlock(tool=reference) if not isinstance(reference, ToolByValue):
                    self._tools.offer_tool(reference.name)
                case ToolRemovalBlock():
                    self._tools.hide_tool(block.tool.name)
                case _:
                    raise _build_role_error(block, block_path, "system")
        if any(part and isinstance(part, str) for part in parts):
            self.builder.add_content("system", Content(path, index, parts))
            self.has_prefill = False

    def add_messages(self, messages: list[InputMessage]) -> None:
        if len(messages) > MAX_MESSAGES:
            raise BadRequestError(f"Send at most {MAX_MESSAGES} messages in a request.", "messages")
        last_user_index = max(
            (index for index, message in enumerate(messages) if message.role == "user"), default=0
        )
        for index, message in enumerate(messages):
            check_preemption()
            path, blocks = f"messages[{index}]", _get_blocks(message.content)
            if message.role == "user":
                self._add_user_message(blocks, path, index)
            elif message.role == "assistant":
                self._add_assistant_message(blocks, path, index, index == len(messages) - 1)
            else:
                if message.clear_at == "next_user_message" and index < last_user_index:
                    blocks = [block for block in blocks if not isinstance(block, TextBlock)]
                self.add_system(blocks, path, index)

    def _add_user_message(self, blocks: Sequence[Block], path: str, index: int) -> None:
        """Tool results come first, because a template expects them right after their calls."""
        parts: list[ContentPart] = []
        for block_index, block in enumerate(blocks):
            block_path = f"{path}.content[{block_index}]"
            if isinstance(block, ToolResultBlock):
                result_parts = self._translate_blocks(block.content or "", block_path, index)
                if block.is_error or block.status == "failed":
                    result_parts.insert(0, AddedText(_TOOL_ERROR_TEXT))
                self.builder.add_tool_result(
                    block.tool_use_id, Content(block_path, index, result_parts)
                )
            else:
                parts.append(self._translate_block(block, block_path, index))
        if parts or not blocks:
            self.builder.add_content("user", Content(path, index, parts))
        self.has_prefill = False

    def _add_assistant_message(
        self, blocks: Sequence[Block], path: str, index: int, is_last: bool
    ) -> None:
        texts: list[str] = []
        for block_index, block in enumerate(blocks):
            check_preemption()
            match block:
                case TextBlock():
                    texts.append(block.text)
                case ThinkingBlock():
                    if text := block.thinking or decode_signature(block.signature or ""):
                        self.builder.add_reasoning(text, path, index)
                case ToolUseBlock() if is_last:
                    raise BadRequestError(
                        f"{path} ends the conversation with a tool_use block. "
                        "Add a user message with its tool_result.",
                        path,
                    )
                case ToolUseBlock():
                    arguments = msgspec.json.encode(block.input).decode()
                    self.builder.add_tool_call(block.id, block.name, arguments, path, index)
                case RedactedThinkingBlock():
                    pass  # Only the server that encrypted it can read it.
                case _:
                    raise _build_role_error(block, f"{path}.content[{block_index}]", "assistant")
        if any(texts) or not is_last:
            self.builder.add_content("assistant", Content(path, index, texts))
        self.has_prefill = self.has_prefill or any(texts)

    def _translate_blocks(
        self, content: str | Sequence[Block | ToolReferenceBlock], path: str, index: int
    ) -> list[ContentPart]:
        if isinstance(content, str):
            return [content]
        return [
            self._translate_block(block, f"{path}.content[{block_index}]", index)
            for block_index, block in enumerate(content)
        ]

    def _translate_block(
        self, block: Block | ToolReferenceBlock, path: str, index: int
    ) -> ContentPart:
        check_preemption()
        match block:
            case TextBlock():
                return block.text
            case ImageBlock(source=source):
                is_url = source.type == "url"
                url = source.url if is_url else _build_data_url(source, path)
                return {"type": "image_url", "image_url": {"url": url}}
            case DocumentBlock() | SearchResultBlock() if (
                block.citations and block.citations.enabled
            ):
                raise BadRequestError(
                    f"{path}.citations is not supported: the models do not produce citations. "
                    "Omit it.",
                    f"{path}.citations",
                )
            case DocumentBlock():
                return Content(path, index, list(self._translate_document(block, path, index)))
            case SearchResultBlock():
                heading = AddedText(f"Search result: {block.title} ({block.source})")
                return Content(path, index, [heading, *(part.text for part in block.content)])
            case ToolReferenceBlock():
                self._tools.offer_tool(block.tool_name)
                return AddedText(f"The tool {block.tool_name} is now available.")
        raise _build_role_error(block, path, "user")

    def _translate_document(
        self, block: DocumentBlock, path: str, index: int
    ) -> Iterator[ContentPart]:
        source = block.source
        is_text = source.type in ("text", "content")
        if block.title and is_text:
            yield AddedText(f"Document: {block.title}")
        if block.context:
            yield AddedText(block.context)
        if not is_text:
            file = {"file_data": _build_data_url(source, path)}
            yield {
                "type": "file",
                "file": file | {"filename": block.title} if block.title else file,
            }
        elif (content := source.data if source.type == "text" else source.content) is not None:
            yield from self._translate_blocks(content, f"{path}.source", index)
        else:
            raise BadRequestError(f"{path}.source has no text.", f"{path}.source")


def _get_blocks(content: str | Sequence[Block]) -> Sequence[Block]:
    return [TextBlock(text=content)] if isinstance(content, str) else content


def _build_data_url(source: Source, path: str) -> str:
    if source.type != "base64":
        raise BadRequestError(
            f"{path}.source has the type {source.type!r}. The gateway stores no files and fetches "
            "no documents. Send a source of type 'base64'.",
            f"{path}.source",
        )
    if not (source.media_type and source.data):
        raise BadRequestError(f"{path}.source needs 'media_type' and 'data'.", f"{path}.source")
    return f"data:{source.media_type};base64,{source.data}"


def _build_role_error(block: msgspec.Struct, path: str, role: str) -> BadRequestError:
    block_type = block.__struct_config__.tag
    return BadRequestError(
        f"{path} is a {block_type} block, which role {role!r} cannot have.", path
    )
