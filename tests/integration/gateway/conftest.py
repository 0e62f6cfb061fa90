import pytest

from tests.support.gateway_harness import GatewayHarness
from tests.support.in_process_cluster import InProcessCluster


@pytest.fixture
def harness(smol_model, tmp_path):
    """A new in-process gateway with two Ingress replicas."""
    with (
        InProcessCluster(tmp_path) as cluster,
        GatewayHarness(cluster, cluster.load_example_config()) as harness,
    ):
        yield harness


@pytest.fixture
def engine(harness):
    """The only engine of model "chat", configured for one app without a policy."""
    engine = harness.start_engine(window=8192)
    harness.configure_gateway({"only": [engine]})
    return engine
