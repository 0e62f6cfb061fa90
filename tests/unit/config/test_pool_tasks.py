import pytest
from pydantic import ValidationError

from serve_app.config.applications import EngineArgs, SummarizerArgs
from serve_app.config.gateway import GatewayConfig
from serve_app.config.rollout import RolloutConfig


def make_pool(name, task="embed", **fields):
    defaults = {"urls": ["http://127.0.0.1:1"], "tokenizer": "t", "served_model": "m"}
    return {"name": name, "task": task} | defaults | fields


def parse_config(second_pool, model=None, **settings):
    return GatewayConfig.model_validate(
        {
            "pools": [make_pool("a", context_window=128), second_pool],
            "models": {"vectors": model or {"pools": ["a"]}},
            "departments": {},
            "apps": [],
        }
        | settings
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"model": {"pools": ["a", "b"]}},
        {"model": {"pools": ["a"], "fallbacks": [{"pool": "b"}]}},
        {"rollouts": [{"name": "r", "model": "vectors", "pools": ["b"]}]},
    ],
)
def test_every_pool_of_an_embedding_model_must_serve_the_same_model(settings):
    assert parse_config(make_pool("b"), **settings).model_tasks == {"vectors": "embed"}
    for pool, message in [
        (make_pool("b", "generate"), "pool 'b' has task generate"),
        (make_pool("b", served_model="other"), r"not comparable \(a has m, b has other\)"),
        (make_pool("b", tokenizer="other"), "not comparable"),
        (make_pool("b", served_model=None), "set served_model on pool 'b'"),
    ]:
        with pytest.raises(ValidationError, match=message):
            parse_config(pool, **settings)


@pytest.mark.parametrize(
    "settings", [{"summarizers": ["a"]}, {"rules": [{"name": "r", "use": [{"model": "vectors"}]}]}]
)
def test_summaries_and_rules_need_a_generative_model(settings):
    with pytest.raises(ValidationError, match="has task embed, not generate"):
        parse_config(make_pool("b"), **settings)


def test_backend_must_support_the_task():
    args = {"model": "m", "context_window": 8}
    with pytest.raises(ValidationError, match="use vllm or sentence-transformers"):
        EngineArgs(pool="p", task="embed", backend="transformers", **args)
    with pytest.raises(ValidationError, match="use vllm or transformers"):
        SummarizerArgs(backend="sentence-transformers", **args)


def test_policy_rollout_ignores_requests_that_are_never_shrunk():
    rollout = RolloutConfig.model_validate({"name": "r", "app": "a", "truncate_policy": {}})
    assert rollout.matches_request("a", "chat", "/v1/chat/completions")
    assert not rollout.matches_request("a", "vectors", "/v1/embeddings")


def test_embedding_pool_with_several_servers_must_name_their_model():
    model, urls = {"pools": ["b"]}, ["http://127.0.0.1:1", "http://127.0.0.1:2"]
    parse_config(make_pool("b", served_model=None), model)
    parse_config(make_pool("b", urls=urls), model)
    with pytest.raises(ValidationError, match="set served_model on pool 'b'"):
        parse_config(make_pool("b", urls=urls, served_model=None), model)
