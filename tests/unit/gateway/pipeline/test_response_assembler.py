import json

from serve_app.gateway.pipeline.response_assembler import ResponseAssembler
from serve_app.protocol.adapters import ChatAdapter


def test_lists_are_concatenated_and_counted_at_their_encoded_size():
    assembler = ResponseAssembler(ChatAdapter().parse_request(b'{"model": "m"}'))
    logprobs = [{"token": token, "logprob": -0.1, "top_logprobs": []} for token in 'a"北']
    for items in ([], logprobs[:2], [], logprobs[2:]):
        delta = {"content": "".join(item["token"] for item in items)}
        choice = {"index": 0, "delta": delta, "logprobs": {"content": items}, "token_ids": []}
        assembler.add_events([{"choices": [choice]}])
    (choice,) = json.loads(assembler.build_body({}, has_reasoning=False))["choices"]
    assert choice["message"]["content"] == 'a"北'
    assert (choice["logprobs"], choice["token_ids"]) == ({"content": logprobs}, [])
    assert assembler.byte_count == 145
