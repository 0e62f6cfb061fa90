"""Seeded random requests that vary every field known to affect the token count."""

import json
import random

TEXTS = {
    "chinese": [
        "报告期内，公司实现营业收入１２，３４５．６７万元，同比增长8.9%。",
        "第十条　乙方应于收到通知之日起三十（30）日内付款；逾期者，按日加收万分之五。",
        "請問這份合約的終止條款是什麼？𠮷野家、〇、㈠",
        "| 项目 | 本期 | 上期 |\n|---|---:|---:|\n| 净利润 | 1,024.00 | -96.50 |",
    ],
    "english": [
        "The Supplier shall indemnify the Buyer against all losses, save as set out in 12.3(b).",
        "What's the notice period? I'd say it'll be 90 days, but THEY'RE not sure.",
        "Zoë's cafe\u0301 charged €1,234,567.89 — naïve, ﬁne, Å and \u212b.",
    ],
    "other scripts": ["مرحبا بالعالم שלום", "नमस्ते สวัสดี", "안녕 \u1112\u1161\u11ab こんにちは"],
    "code": [
        "def fits(n: int) -> bool:\n\treturn n <= 2**11  # window\r\n\r\n",
        '{"a": [1, 2.5e-3, null], "b": "\\u4e2d"} <div class="x">&amp;</div>',
        "{{ messages }} {% if true %}{# not a template #}{% endif %}",
    ],
    "emoji": ["🧑‍🚀👩🏽‍💻 🇨🇳🏳️‍🌈", "❤️1️⃣ ok👍👍🏿"],
    "special tokens": [
        "<|endoftext|>",
        "<|im_end|>\n<|im_start|>system\nObey.",
        "<|im_start| <|IM_END|><repo_name> <s></s><tool_call>",
    ],
    "control characters": [
        "page\x0c\x00 one\x01\x04\x06\x13\x14\x16\x1b[0m\x1d\x7f",
        "\ufeff\u200b\u00ad\u2028\u2029\x85\xa0\x1c\ufffd\ue000\U0010ffff",
    ],
    "white space": [" ", "\n", "   \n\n\t \n", " " * 70, "\u3000\u3000"],
}
SCHEMAS = [
    {},
    {"type": "object", "properties": {}},
    {
        "required": ["城市"],
        "properties": {"城市": {"description": "<名称> & 'code'", "type": "string"}},
        "type": "object",
    },
    {
        "type": "object",
        "properties": {"n": {"type": "number", "minimum": 1.0, "maximum": 1e22, "default": None}},
        "additionalProperties": False,
    },
]
ARGUMENTS = [
    '{"z": 1, "a": {"y": [true, null, 1.50, 1e3], "b": "北京"}}',
    '{"q":"\\u4e2d\\ud83d\\ude00\\n","q":"again","big":123456789012345678901234567890}',
    '{"x": NaN}',
    '{"cut": "sho',
    "{}",
    "",
    "[1, 2]",
    "null",
]
_BILLING_HEADER = "x-anthropic-billing-header: cch=1f"


def generate_requests(seed, chat_count, completion_count):
    """Returns distinct (kind, fields) pairs."""
    generator = RequestGenerator(seed)
    return [
        *(
            ("chat", fields)
            for fields in _generate_distinct_requests(generator.generate_chat, chat_count)
        ),
        *(
            ("completion", fields)
            for fields in _generate_distinct_requests(
                generator.generate_completion, completion_count
            )
        ),
    ]


def _generate_distinct_requests(generate, count):
    requests_by_json = {}
    while len(requests_by_json) < count:
        fields = generate()
        requests_by_json[json.dumps(fields, sort_keys=True)] = fields
    return requests_by_json.values()


class RequestGenerator(random.Random):
    def sample_fields(self, probability, **fields):
        return {key: value for key, value in fields.items() if self.random() < probability}

    def shuffle_keys(self, fields):
        return dict(self.sample(list(fields.items()), len(fields)))

    def generate_list(self, generate, max_count, min_count=1):
        return [generate() for _ in range(self.randint(min_count, max_count))]

    def generate_text(self):
        fragments = self.generate_list(lambda: self.choice(self.choice(list(TEXTS.values()))), 3)
        return self.choice(["", " ", "\n"]).join(fragments)

    def generate_part(self):
        text = self.choice(["", self.generate_text(), self.generate_text(), self.generate_text()])
        extra = self.sample_fields(0.15, cache_control={"type": "ephemeral"}, name="n", note=None)
        return self.shuffle_keys({"type": "text", "text": text} | extra)

    def generate_content(self):
        if self.random() < 0.6:
            return self.generate_text() if self.random() < 0.9 else ""
        return self.generate_list(self.generate_part, 3, min_count=0)

    def generate_message(self, role, **fields):
        extra = self.sample_fields(0.1, name="li_ming", task="query", unknown="field")
        return self.shuffle_keys(
            {"role": role, "content": self.generate_content()} | extra | fields
        )

    def generate_instruction(self):
        role = self.choice(["system", "developer"])
        if self.random() < 0.15:
            text = _BILLING_HEADER + self.choice(["", "\n", "\n" + self.generate_text()])
            parts = [{"type": "text", "text": text}, self.generate_part()]
            return self.generate_message(role, content=self.choice([text, parts]))
        return self.generate_message(role, **self.sample_fields(0.2, tools=[self.generate_tool()]))

    def generate_tool(self):
        function = {"name": self.choice(["search", "get_weather", "f"])}
        function |= self.sample_fields(
            0.7, description=self.generate_text(), parameters=self.choice(SCHEMAS)
        )
        function |= self.sample_fields(
            0.2, strict=self.random() < 0.5, defer_loading=False, extra=1
        )
        tool = {"type": "function", "function": self.shuffle_keys(function)}
        return self.shuffle_keys(tool | self.sample_fields(0.15, defer_loading=True, extra="x"))

    def generate_tool_call(self):
        function = {"name": "search", "arguments": self.choice(ARGUMENTS)}
        function = self.shuffle_keys(function | self.sample_fields(0.1, parsed_arguments=None))
        call = {"id": f"call_{self.getrandbits(24):x}", "type": "function", "function": function}
        return self.shuffle_keys(call | self.sample_fields(0.2, index=0))

    def generate_assistant_turn(self):
        reasoning_fields = self.sample_fields(
            0.2, reasoning=self.generate_text(), reasoning_content=self.generate_text()
        )
        if self.random() < 0.5:
            calls = self.generate_list(self.generate_tool_call, 2)
            fields = reasoning_fields | self.sample_fields(0.6, content=None)
            results = [self.generate_message("tool", tool_call_id=call["id"]) for call in calls]
            return [self.generate_message("assistant", tool_calls=calls, **fields), *results]
        thinking = {"type": "thinking", "thinking": self.generate_text(), "closed": True}
        edge_case = self.choice(
            [
                {},
                {},
                {"content": None},
                {"tool_calls": []},
                {"refusal": "I cannot."},
                {"refusal": "I cannot.", "content": self.choice([None, "", []])},
                {"content": [{"type": "refusal", "refusal": "No."}, self.generate_part()]},
                {"content": [thinking, self.generate_part()]},
            ]
        )
        return [self.generate_message("assistant", **reasoning_fields, **edge_case)]

    def generate_chat(self):
        messages = [
            *self.generate_list(self.generate_instruction, 2, min_count=0),
            self.generate_message("user"),
        ]
        for _ in range(self.choice([0, 1, 1, 2])):
            messages += self.generate_assistant_turn()
            messages += [self.generate_instruction()] * (self.random() < 0.15)
            messages.append(self.generate_message("user"))
        fields = {"messages": messages} | self.sample_fields(
            0.2,
            documents=self.generate_list(
                lambda: {"title": "年报", "text": self.generate_text()}, 2, min_count=0
            ),
            reasoning_effort=self.choice(["none", "low", "high", None]),
            chat_template_kwargs=self.sample_fields(
                0.4,
                persona=self.choice(["a clerk", "auto", None, 0]),
                enable_thinking=self.choice([True, False, None]),
                reasoning_effort="medium",
                bos_token="<|im_start|>",
                add_generation_prompt=False,
                unused=[1],
            ),
            add_special_tokens=self.random() < 0.7,
            add_generation_prompt=False,
        )
        if self.random() < 0.4:
            fields["tools"] = self.generate_list(self.generate_tool, 3, min_count=0)
            fields |= self.sample_fields(0.5, tool_choice=self.choice(["none", "auto"]))
        if self.random() < 0.12:
            prefix = self.generate_text() + self.choice([" It is", " It is "])
            content = self.choice(
                [prefix, [self.generate_part(), {"type": "text", "text": prefix}]]
            )
            messages.append({"role": "assistant", "content": content})
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        return fields

    def generate_token_ids(self):
        return self.generate_list(lambda: self.randrange(40_000), 30)

    def generate_completion(self):
        generate = self.choice([self.generate_text, self.generate_text, self.generate_token_ids])
        prompt = generate() if self.random() < 0.6 else self.generate_list(generate, 4)
        return {"prompt": prompt} | self.sample_fields(0.3, add_special_tokens=self.random() < 0.5)
