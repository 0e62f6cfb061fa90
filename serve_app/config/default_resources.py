"""Default resources and surge of each deployment, for the builders and `weighbridge check`."""

from serve_app.config.applications import GatewayArgs, RerankerArgs, ServerArgs
from serve_app.config.serve_file import HEAD_NODE_RESOURCE, RawConfig

ApplicationArgs = GatewayArgs | ServerArgs | RerankerArgs
# The deployments that open the database.
DATABASE_DEPLOYMENTS = ("Router", "Console")
# Their jobs wait in each replica's fair queue. Beyond `max_ongoing_requests` they would wait in
# Serve's, which is first come, first served.
WORKER_DEPLOYMENTS = ("Estimator", "Truncation")
WORKER_MAX_ONGOING_REQUESTS = 10_000


def get_default_actor_options(deployment: str, args: ApplicationArgs, uses_gpu: bool) -> RawConfig:
    if isinstance(args, ServerArgs):
        return {"num_cpus": 0.1, "num_gpus": args.tensor_parallel_size if uses_gpu else 0}
    if isinstance(args, GatewayArgs) and args.uses_sqlite and deployment in DATABASE_DEPLOYMENTS:
        # Pin to the head node: worker nodes are replaced, which would lose the SQLite file.
        return {"num_cpus": 0, "resources": {HEAD_NODE_RESOURCE: 0.001}}
    return {"num_cpus": 0 if deployment == "Console" else 0.1}


def get_max_surge_percent(args: ApplicationArgs) -> int:
    """With surge, an old replica stops only once a new one serves, so a failed upgrade is safe."""
    # Replace fewer model servers at a time, since each new one needs spare GPUs.
    return 25 if isinstance(args, ServerArgs) else 100
