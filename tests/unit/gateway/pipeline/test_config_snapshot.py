from serve_app.config.gateway import GatewayConfig
from serve_app.config.rollout import RolloutConfig
from serve_app.gateway.pipeline.config_snapshot import ConfigSnapshot
from serve_app.protocol.internal.routing import PoolInfo, RouterSnapshot

CONFIG = GatewayConfig.model_validate(
    {
        "pools": [{"name": name, "task": "embed"} for name in "abc"] + [{"name": "chat"}],
        "models": {"embed": {"pools": ["a"], "fallbacks": [{"pool": "b"}, {"pool": "c"}]}},
        "departments": {"d": {}},
        "apps": [{"app": "app", "department": "d", "key_sha256": []}],
    }
)


def build_snapshot(models_by_pool, scales_to_zero=False):
    pools = {
        pool: PoolInfo(128, model, "vllm", 1, model=model, scales_to_zero=scales_to_zero)
        for pool, model in models_by_pool.items()
    }
    return ConfigSnapshot(RouterSnapshot(0, "", pools), CONFIG)


def test_fallback_whose_engine_runs_another_embedding_model_is_never_used():
    snapshot = build_snapshot({"a": "m", "b": "other", "c": "m"})
    *_, tiers = snapshot.resolve_model(CONFIG.apps[0], "embed", task="embed")
    assert [tier.pools for tier in tiers] == [["a"], ["c"]]


def test_rollout_to_an_engine_with_another_embedding_model_gets_no_request():
    snapshot = build_snapshot({"a": "m", "b": "other", "c": "m"})
    for rollout_pool, expected_pool in [("b", "a"), ("c", "c")]:
        rollout = RolloutConfig(name="r", model="embed", pools=[rollout_pool])
        *_, tiers = snapshot.resolve_model(CONFIG.apps[0], "embed", [rollout], "embed")
        assert [tier.pools for tier in tiers] == [[expected_pool], ["c"]]


def test_tokenizer_of_embedding_pool_that_starts_on_first_use_is_not_preloaded():
    models = {"a": "m", "chat": "llm"}
    assert build_snapshot(models).list_preloaded_tokenizers() == ["m", "llm"]
    assert build_snapshot(models, scales_to_zero=True).list_preloaded_tokenizers() == ["llm"]
