"""Seeded random Messages requests that vary every field that affects the prompt."""

import base64
import random

from tests.vllm.corpus import TEXTS

_ALL_TEXTS = [text for texts in TEXTS.values() for text in texts]
_SCHEMAS = [
    {"type": "object"},
    {"type": "object", "properties": {"城市": {"type": "string"}}, "required": ["城市"]},
    {"properties": {"n": {"type": "number", "maximum": 1e22}}, "type": "object"},
]
_INPUTS = [{}, {"城市": "北京"}, {"z": 1.5, "a": [True, None, 10**25], "q": 'a\n"b"'}]
_THINKING = [
    {"type": "enabled", "budget_tokens": 1024},
    {"type": "adaptive"},
    {"type": "adaptive", "display": "omitted"},
    {"type": "disabled"},
]


def generate_messages_requests(seed, count):
    """Returns bodies without `model` and `max_tokens`."""
    generator = _RequestGenerator(seed)
    return [generator.generate_request() for _ in range(count)]


class _RequestGenerator(random.Random):
    def generate_request(self):
        body = {"messages": self._generate_messages()}
        optional_fields = {
            "system": self._generate_system(),
            "tools": [self._generate_tool(index) for index in range(self.randint(1, 3))],
            "thinking": self.choice(_THINKING),
            "output_config": {"effort": self.choice(["low", "medium", "high"])},
            "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        }
        body |= {name: value for name, value in optional_fields.items() if self.random() < 0.5}
        if "tools" in body and self.random() < 0.5:
            body["tool_choice"] = {"type": self.choice(["auto", "none"])}
        return body

    def _generate_text(self):
        return " ".join(self.choices(_ALL_TEXTS, k=self.randint(1, 2)))

    def _generate_text_block(self):
        cache_control = self.choice([{}, {"cache_control": {"type": "ephemeral"}}])
        return {"type": "text", "text": self._generate_text()} | cache_control

    def _generate_system(self):
        header = {"type": "text", "text": f"x-anthropic-billing-header: cch={self.random()}"}
        blocks = [self._generate_text_block() for _ in range(self.randint(1, 2))]
        return self.choice([self._generate_text(), blocks, [header, *blocks]])

    def _generate_tool(self, index):
        details = [{}, {"description": self._generate_text()}, {"input_examples": _INPUTS[1:]}]
        return {"name": f"tool_{index}", "input_schema": self.choice(_SCHEMAS)} | self.choice(
            details
        )

    def _generate_content(self):
        text = self._generate_text()
        text_source = {"type": "text", "media_type": "text/plain", "data": text}
        file_data = base64.b64encode(f"Lot {self.randint(1, 99)} is late.".encode()).decode()
        file_source = {"type": "base64", "media_type": "text/plain", "data": file_data}
        search_result = {"source": "kb/1", "title": "FAQ", "content": [self._generate_text_block()]}
        blocks = [
            self._generate_text_block(),
            self._generate_text_block(),
            {"type": "document", "source": text_source, "title": "Terms", "context": "Signed."},
            {"type": "document", "source": file_source, "title": "lots.txt"},
            {"type": "search_result"} | search_result,
        ]
        return self.choice([text, self.sample(blocks, self.randint(1, 3))])

    def _generate_messages(self):
        messages = [{"role": "user", "content": self._generate_content()}]
        for turn in range(self.randint(0, 3)):
            if self.random() < 0.3:
                messages.append({"role": "system", "content": self._generate_text()})
            call_ids = [f"toolu_{turn}_{index}" for index in range(self.randint(0, 2))]
            thinking = {"type": "thinking", "thinking": self._generate_text(), "signature": "s"}
            blocks = self.sample([thinking, self._generate_text_block()], self.randint(1, 2))
            blocks += [
                {"type": "tool_use", "id": call_id, "name": "tool_0", "input": self.choice(_INPUTS)}
                for call_id in call_ids
            ]
            results = [
                {"type": "tool_result", "tool_use_id": call_id, "is_error": self.random() < 0.2}
                | self.choice([{}, {"content": self._generate_content()}])
                for call_id in call_ids
            ]
            results += [self._generate_text_block() for _ in range(self.randint(not results, 1))]
            messages += [
                {"role": "assistant", "content": blocks},
                {"role": "user", "content": results},
            ]
        if self.random() < 0.15:
            messages.append({"role": "assistant", "content": "The answer is"})
        return messages
