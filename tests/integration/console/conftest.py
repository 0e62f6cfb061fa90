import pytest

from tests.support.in_process import InProcessGateway, build_config
from tests.support.simulated_engine import SimulatedEngine


@pytest.fixture(scope="session")
def engine_server(smol_model):
    with SimulatedEngine(window=4096) as engine:
        yield engine


@pytest.fixture
async def gateway(tmp_path, engine_server):
    gateway = await InProcessGateway().start(tmp_path, build_config(engine_server.url))
    yield gateway
    await gateway.close()
