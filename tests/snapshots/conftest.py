import pytest

from tests.support.in_process import RANK_POLICY, InProcessGateway, build_app_config, build_config
from tests.support.simulated_engine import SimulatedEngine


@pytest.fixture(scope="session")
def snapshot_engine(smol_model):
    with SimulatedEngine(window=4096) as engine:
        yield engine


@pytest.fixture
async def harness(tmp_path, snapshot_engine):
    """An in-process gateway. App "mine" shrinks prompts, and its first answer trips the breaker."""
    settings = build_config(snapshot_engine.url)
    settings["apps"] = [
        build_app_config(
            "mine",
            "mine",
            context_budget={
                "single_request_max_tokens": 600,
                "window": 3600,
                "window_total_tokens": 10**6,
            },
            truncate_policy=RANK_POLICY,
            health={"hold": 0.001, "min_requests": 1, "min_efficiency": 100},
        ),
        build_app_config("strict", "strict", context_budget={"single_request_max_tokens": 600}),
    ]
    gateway = await InProcessGateway().start(tmp_path, settings)
    yield gateway
    await gateway.close()
