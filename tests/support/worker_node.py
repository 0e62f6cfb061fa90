"""Runs a Ray worker node on loopback, in the same way as `ray.cluster_utils`.

`ray start` cannot join a cluster while Ray is restricted to loopback. Arguments: the head's
address, and the node's resources as JSON.
"""

import json
import sys
import threading

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    resources = json.loads(sys.argv[2])
    settings = RayParams(
        gcs_address=sys.argv[1],
        num_cpus=resources.pop("CPU"),
        num_gpus=resources.pop("GPU", 0),
        resources=resources,
        object_store_memory=2**28,
        include_log_monitor=False,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=None,
    )
    node = Node(settings, head=False)
    print("Ray runtime started", flush=True)
    threading.Event().wait()
