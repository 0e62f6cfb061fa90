"""Seeded random Responses requests that vary every field that affects the prompt."""

import base64

from tests.vllm.corpus import ARGUMENTS, SCHEMAS, RequestGenerator


def generate_responses_requests(seed, count):
    """Returns bodies without `model` and `max_output_tokens`."""
    generator = _ResponsesGenerator(seed)
    return [generator.generate_body() for _ in range(count)]


class _ResponsesGenerator(RequestGenerator):
    def generate_body(self):
        items = [item for step in self.generate_list(self._generate_step, 3) for item in step]
        body = {"input": self.generate_text() if self.random() < 0.1 else items}
        return body | self.sample_fields(
            0.5,
            instructions=self.generate_text(),
            tools=self._generate_tools(),
            tool_choice=self.choice(["auto", "none"]),
            reasoning={
                "effort": self.choice(["none", "low", "high"]),
                "context": self.choice(["all_turns", "current_turn"]),
            },
            truncation=self.choice(["auto", "disabled"]),
        )

    def _generate_tools(self):
        function = {"type": "function", "name": "search"} | self.sample_fields(
            0.7, description=self.generate_text(), parameters=self.choice(SCHEMAS)
        )
        grammar = {"type": "grammar", "syntax": "regex", "definition": r"\d+"}
        custom = {"type": "custom", "name": "run"} | self.sample_fields(0.5, format=grammar)
        tools = [
            function,
            custom,
            {"type": "namespace", "name": "crm", "description": "CRM", "tools": [function, custom]},
            {"type": "tool_search", "execution": "client", "parameters": self.choice(SCHEMAS)},
            {"type": "web_search"},
        ]
        return self.sample(tools, self.randint(1, 2))

    def _generate_input_part(self):
        if self.random() < 0.9:
            return {"type": "input_text", "text": self.choice(["", self.generate_text()])}
        data = base64.b64encode(f"Clause {self.randint(1, 99)}: 付款".encode()).decode()
        file = {"filename": "terms.txt", "file_data": f"data:text/plain;base64,{data}"}
        return {"type": "input_file"} | file

    def _generate_input_content(self):
        if self.random() < 0.5:
            return self.generate_text()
        return self.generate_list(self._generate_input_part, 3)

    def _generate_step(self):
        role = self.choice(["user", "user", "user", "system", "developer"])
        items = [{"role": role, "content": self._generate_input_content()}]
        if self.random() < 0.3:
            content = [{"type": "reasoning_text", "text": self.generate_text()}]
            items.append({"type": "reasoning", "id": "rs_1", "summary": [], "content": content})
        if self.random() < 0.5:
            content = [{"type": "output_text", "text": self.generate_text(), "annotations": []}]
            items.append({"type": "message", "role": "assistant", "content": content})
        exchanges = self.generate_list(self._generate_exchange, 2, min_count=0)
        return items + [call for call, _ in exchanges] + [output for _, output in exchanges]

    def _generate_exchange(self):
        """Returns a call and its output."""
        name = {"name": "search"} | self.sample_fields(0.3, namespace="crm")
        output = {"output": self._generate_input_content()}
        pair = self.choice(
            [
                (
                    {"type": "function_call", "arguments": self.choice(ARGUMENTS)} | name,
                    {"type": "function_call_output"} | output,
                ),
                (
                    {"type": "custom_tool_call", "input": self.generate_text()} | name,
                    {"type": "custom_tool_call_output"} | output,
                ),
                (
                    {"type": "tool_search_call", "arguments": {"query": self.generate_text()}},
                    {"type": "tool_search_output", "tools": self._generate_tools()[:1]},
                ),
            ]
        )
        call_id = f"call_{self.getrandbits(24):x}"
        return [item | {"call_id": call_id} for item in pair]
