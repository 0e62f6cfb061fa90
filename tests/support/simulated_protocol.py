"""The simulated engine's request validation and responses, in vLLM's formats."""

import json
import re
import time
import uuid
from dataclasses import dataclass

from serve_app.protocol.errors import BadRequestError
from serve_app.protocol.prompt import parse_prompt
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter

FILLER_TOKEN = " the"
_ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 503: "Service Unavailable"}


class SimulatedHttpError(Exception):
    def __init__(self, status, message, param=None):
        super().__init__(message)
        self.status = status
        error_type = _ERROR_TYPES.get(status, "InternalServerError")
        self.body = {
            "error": {"message": message, "type": error_type, "param": param, "code": status}
        }


@dataclass
class ScriptedReply:
    """A chat response. Each fragment of up to four characters is one token."""

    text: str = ""
    reasoning: str = ""
    # (name, arguments) pairs. Arguments that are not a string are encoded as JSON.
    tool_calls: tuple | list = ()
    # The stop string that ended the text, which vLLM reports as `stop_reason`.
    stop_reason: str | None = None

    def build_deltas(self):
        deltas = [{"reasoning": fragment} for fragment in _split_fragments(self.reasoning)]
        deltas += [{"content": fragment} for fragment in _split_fragments(self.text)]
        for index, (name, arguments) in enumerate(self.tool_calls):
            call_id = f"chatcmpl-tool-{uuid.uuid4().hex[:16]}"
            encoded = arguments if isinstance(arguments, str) else json.dumps(arguments)
            calls = [{"id": call_id, "type": "function", "function": {"name": name}}]
            calls += [{"function": {"arguments": part}} for part in _split_fragments(encoded)]
            deltas += [{"tool_calls": [call | {"index": index}]} for call in calls]
        return deltas


class SimulatedRequest:
    """One inference request."""

    def __init__(self, kind, body):
        self.kind = kind
        self.body = body
        self.n = body.get("n") or 1
        self.is_streaming = bool(body.get("stream"))
        options = body.get("stream_options") or {}
        self.include_usage = bool(options.get("include_usage"))
        self.continuous_usage = self.include_usage and bool(options.get("continuous_usage_stats"))
        self.max_tokens = body.get("max_tokens")
        if kind == "completion" and self.max_tokens is None:
            self.max_tokens = 16
        if kind == "chat" and body.get("max_completion_tokens") is not None:
            self.max_tokens = body["max_completion_tokens"]
        self.prompt_lengths = []
        # Replaces the filler in a streamed chat. The first chunk carries all of it.
        self.answer_text = None
        self.reasoning_tokens = 0
        self.scripted_reply = None
        self._id = f"{'chatcmpl' if kind == 'chat' else 'cmpl'}-{uuid.uuid4().hex[:16]}"

    def count_prompt_tokens(self, raw_body, tokenizer, image_tokens=1024):
        # vLLM accepts image URLs on any host.
        hosts = [host.decode() for host in re.findall(rb"https?://([\w.:-]+)", raw_body)]
        try:
            prompt = parse_prompt(self.kind, raw_body, hosts)
            self.prompt_lengths = get_token_counter(tokenizer).count_sequences(
                prompt, TokenizationSpec(tokenizer, image_tokens=image_tokens)
            )
        except BadRequestError as error:
            raise SimulatedHttpError(400, error.message, error.param) from None

    def validate_request(self, served_model, window):
        if (model := self.body.get("model")) not in (None, served_model):
            message = f"The model `{model}` does not exist. Valid aliases: {served_model}."
            raise SimulatedHttpError(404, message, "model")
        if self.body.get("stream_options") and not self.is_streaming:
            raise _build_validation_error(
                "stream_options", "Stream options can only be defined when `stream=True`."
            )
        salt = self.body.get("cache_salt")
        if salt is not None and not re.fullmatch(r"[^@/\\\x00]{1,128}", salt):
            raise _build_validation_error("cache_salt", "Parameter 'cache_salt' is not valid.")
        if self.max_tokens is not None and self.max_tokens > window:
            raise _build_validation_error(
                "max_tokens",
                f"max_tokens={self.max_tokens} cannot be greater than max_model_len={window}. "
                "Please request fewer output tokens.",
            )
        if max(self.prompt_lengths) > window:
            raise _build_validation_error(
                "input_tokens",
                f"This model's maximum context length is {window} tokens. However, your prompt "
                f"contains at least {window + 1} input tokens, which exceeds this limit even "
                "without any output tokens. Please reduce the length of the input prompt.",
            )
        if (
            output_limit := min(
                self.get_output_limit(prompt_tokens, window)
                for prompt_tokens in self.prompt_lengths
            )
        ) < 1:
            raise _build_validation_error(
                "max_tokens", f"max_tokens must be at least 1, got {output_limit}."
            )
        if self.n > 1 and self.body.get("temperature") == 0:
            raise SimulatedHttpError(400, f"n must be 1 when using greedy sampling, got {self.n}.")

    def get_output_limit(self, prompt_tokens, window):
        return min(window - prompt_tokens, window if self.max_tokens is None else self.max_tokens)

    def exceeds_window(self, window):
        return max(self.prompt_lengths) + (self.max_tokens or 1) > window

    @property
    def forced_tool(self):
        choice = self.body.get("tool_choice")
        if choice == "required" and self.body.get("tools"):
            choice = self.body["tools"][0]
        return choice["function"]["name"] if isinstance(choice, dict) else None

    @property
    def scripted_reasoning_tokens(self):
        return self.scripted_reply and len(_split_fragments(self.scripted_reply.reasoning))

    def build_response_body(self, choices, usage=None):
        chat_object = "chat.completion.chunk" if self.is_streaming else "chat.completion"
        return {
            "id": self._id,
            "object": chat_object if self.kind == "chat" else "text_completion",
            "created": int(time.time()),
            "model": self.body.get("model"),
            "choices": choices,
            **({"usage": usage} if usage else {}),
        }


class SimulatedChoice:
    """One generated sequence of a response."""

    def __init__(self, request, index, prompt_tokens, output_limit, target_tokens):
        self.index = index
        self.prompt_tokens = prompt_tokens
        self.length = (
            output_limit if request.body.get("ignore_eos") else min(output_limit, target_tokens)
        )
        self._request = request
        self._sent_tokens = 0
        self._finish_reason = "length" if self.length == output_limit else "stop"
        if self._finish_reason == "stop" and request.body.get("tool_choice") == "required":
            self._finish_reason = "tool_calls"

    def has_chunk(self, token_number):
        """Whether a stream sends a chunk for this token. Number 0 is a chat's role chunk."""
        request = self._request
        if token_number == 0:
            return request.kind == "chat"
        is_hidden = (
            token_number <= request.reasoning_tokens
            and request.body.get("include_reasoning") is False
        )
        is_due = (token_number - 1) % (request.body.get("stream_interval") or 1) == 0
        return token_number == self.length or (is_due and not is_hidden)

    def build_role_chunk(self):
        finish_reason = None if self.length else self._finish_reason
        return self._build_choice(finish_reason, delta={"role": "assistant", "content": ""})

    def build_token_chunk(self, token_number):
        """`token_number` starts at 1."""
        is_last = token_number == self.length
        finish_reason = self._finish_reason if is_last else None
        filler = FILLER_TOKEN * (token_number - self._sent_tokens)
        self._sent_tokens = token_number
        if self._request.kind == "completion":
            return self._build_choice(finish_reason, text=filler)
        if token_number <= self._request.reasoning_tokens:
            return self._build_choice(finish_reason, delta={"reasoning": filler})
        if not self._request.forced_tool:
            text = self._request.answer_text
            return self._build_choice(
                finish_reason,
                delta={"content": text * (token_number == 1) if text else filler},
            )
        arguments = '{"text": "' * (token_number == 1) + filler + '"}' * is_last
        tool_call = (
            self._build_tool_call(arguments)
            if token_number == 1
            else {"function": {"arguments": arguments}}
        )
        return self._build_choice(finish_reason, delta={"tool_calls": [tool_call | {"index": 0}]})

    def build_complete_choice(self):
        text = FILLER_TOKEN * self.length
        if self._request.kind == "completion":
            return self._build_choice(self._finish_reason, text=text)
        message = {"role": "assistant", "content": text, "refusal": None}
        if self._request.forced_tool:
            message |= {
                "content": "",
                "tool_calls": [self._build_tool_call(json.dumps({"text": text}))],
            }
        return self._build_choice(self._finish_reason, message=message)

    def _build_tool_call(self, arguments):
        function = {"name": self._request.forced_tool, "arguments": arguments}
        return {"id": f"chatcmpl-tool-{self.index}", "type": "function", "function": function}

    def _build_choice(self, finish_reason, **content):
        return {"index": self.index, **content, "logprobs": None, "finish_reason": finish_reason}


class ScriptedChoice(SimulatedChoice):
    """A sequence that follows the request's `ScriptedReply`, up to the output limit."""

    def __init__(self, request, index, prompt_tokens, output_limit, _target_tokens):
        self._deltas = request.scripted_reply.build_deltas()
        super().__init__(request, index, prompt_tokens, output_limit, len(self._deltas))
        # vLLM reports "stop" for a call that `tool_choice` names.
        is_named = isinstance(request.body.get("tool_choice"), dict)
        if self._finish_reason == "stop" and request.scripted_reply.tool_calls and not is_named:
            self._finish_reason = "tool_calls"

    def build_token_chunk(self, token_number):
        finish_reason = self._finish_reason if token_number == self.length else None
        return self._build_choice(finish_reason, delta=self._deltas[token_number - 1])

    def build_complete_choice(self):
        deltas, calls = self._deltas[: self.length], {}
        message = {"role": "assistant", "refusal": None} | {
            name: "".join(delta.get(name, "") for delta in deltas) or None
            for name in ("content", "reasoning")
        }
        for call in (call for delta in deltas for call in delta.get("tool_calls", ())):
            function = call["function"]
            if "id" in call:
                function = function | {"arguments": ""}
                calls[call["index"]] = {"id": call["id"], "type": "function", "function": function}
            else:
                calls[call["index"]]["function"]["arguments"] += function["arguments"]
        if calls:
            message["tool_calls"] = list(calls.values())
        return self._build_choice(self._finish_reason, message=message)

    def _build_choice(self, finish_reason, **content):
        if finish_reason == "stop":
            content["stop_reason"] = self._request.scripted_reply.stop_reason
        return super()._build_choice(finish_reason, **content)


def build_usage(prompt_tokens, completion_tokens, cached_tokens=None, reasoning_tokens=None):
    usage = {
        "prompt_tokens": prompt_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "completion_tokens": completion_tokens,
    }
    if cached_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": min(cached_tokens, prompt_tokens)}
    if reasoning_tokens:
        usage["completion_tokens_details"] = {
            "reasoning_tokens": min(reasoning_tokens, completion_tokens)
        }
    return usage


def encode_event(data):
    text = data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))
    return f"data: {text}\n\n".encode()


def render_metrics(model, running_count, kv_used, kv_tokens):
    labels = f'engine="0",model_name="{model}"'
    gauges = [
        ("num_requests_running", labels, running_count),
        ("num_requests_waiting", labels, 0),
        ("num_requests_waiting_by_reason", f'{labels},reason="capacity"', 0),
        ("kv_cache_usage_perc", labels, min(1, kv_used / kv_tokens)),
        ("cache_config_info", f'block_size="16",engine="0",kv_cache_size_tokens="{kv_tokens}"', 1),
    ]
    return "".join(
        f"# TYPE vllm:{name} gauge\nvllm:{name}{{{labels}}} {float(value)}\n"
        for name, labels, value in gauges
    )


def _split_fragments(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def _build_validation_error(param, message):
    return SimulatedHttpError(400, f"{message} (parameter={param})", param)
