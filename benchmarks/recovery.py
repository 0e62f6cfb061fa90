"""How long a real cluster takes to replace a failed Router, apply a config and commit a row."""

import os
import signal
import tempfile
import time

from tests.support.cluster import RayTestCluster
from tests.support.gateway_harness import GatewayHarness
from tests.support.traffic import TrafficGenerator
from tests.support.waiting import wait_until

ROUNDS = 5


def time_action(action):
    start_time = time.monotonic()
    action()
    return time.monotonic() - start_time


def time_router_recovery(harness, signal_number):
    (pid,) = harness.cluster.get_replica_pids("Router")
    os.kill(pid, signal_number)
    elapsed_s = time_action(lambda: harness.post_chat().raise_for_status())
    harness.cluster.wait_for_replacement("Router", pid)
    return elapsed_s


def time_key_revocation(harness, pools):
    harness.configure_gateway(pools, {"app": {}, "revoked": {}})

    def revoke_key():
        harness.deploy_config(harness.build_config(pools))
        harness.wait_on_all_replicas(lambda: harness.post_chat(app="revoked").status_code == 401)

    return time_action(revoke_key)


def time_row_commit(harness, pools):
    app = f"timed-{time.monotonic_ns()}"
    harness.configure_gateway(pools, {"app": {}, app: {}})
    harness.post_chat(app=app)
    return time_action(
        lambda: wait_until(
            lambda: any(r.charged_tokens for r in harness.read_ledger_rows(app)), interval_s=0.01
        )
    )


def main():
    with (
        tempfile.TemporaryDirectory() as state_directory,
        RayTestCluster(state_directory) as cluster,
        GatewayHarness(cluster, cluster.build_gateway_config(ingress_replicas=2)) as harness,
    ):
        pools = {"only": [harness.start_engine()]}
        harness.configure_gateway(pools)
        measurements = {
            "kill -9 of the Router, to the next answer": lambda: time_router_recovery(
                harness, signal.SIGKILL
            ),
            "SIGSTOP of the Router, to the next answer": lambda: time_router_recovery(
                harness, signal.SIGSTOP
            ),
            "a deploy, to its revoked key's refusal": lambda: time_key_revocation(harness, pools),
            "an answer, to its row in SQLite": lambda: time_row_commit(harness, pools),
        }
        with TrafficGenerator(harness, client_count=4, interval_s=0.1):
            for name, measure in measurements.items():
                times = sorted(measure() for _ in range(ROUNDS))
                print(f"{name}: median {times[ROUNDS // 2]:.2f} s, worst {times[-1]:.2f} s")


if __name__ == "__main__":
    main()
