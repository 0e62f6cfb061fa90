"""The embedding model's path from the config to ranking, `advice` and `/readyz`."""

from serve_app.text.shrinking.selection_strategies import EMBEDDER_ADVICE
from tests.support.waiting import wait_until
from tests.unit.text.shrinking.prompts import generate_english, make_user_message

ANSWER = "The sailors return at dusk."


def test_gateway_ranks_lexically_until_the_model_loads(harness, embedding_model, tmp_path):
    def preview_prompt():
        document = f"{generate_english(100, 1)}{ANSWER}\n\n{generate_english(100, 2)}"
        body = {
            "model": "chat",
            "messages": [make_user_message(document), make_user_message("水手什么时候回来？")],
            "context_budget": {"max_input_tokens": 250},
        }
        headers = harness.get_auth_headers()
        reply = harness.http.post("/v1/context/preview", json=body, headers=headers).json()
        return reply["messages"][0]["content"], reply["context_report"]["advice"]

    def get_model_status():
        return harness.http.get("/readyz").raise_for_status().json().get("embedding_model")

    config = harness.build_config(
        {"only": [harness.start_engine()]},
        {"app": {"truncate_policy": {"order": ["paragraph_rank", "reject"]}}},
        embedding_model=str(tmp_path / "missing"),
    )
    harness.apply_config(config)
    wait_until(lambda: get_model_status() == "failed; ranking is lexical only")
    assert EMBEDDER_ADVICE["failed"] in preview_prompt()[1]

    harness.apply_config(config | {"embedding_model": embedding_model})
    wait_until(lambda: ANSWER in preview_prompt()[0])
    wait_until(lambda: get_model_status() is None)
    assert preview_prompt()[1] == []
