"""Validates that the pools of a model are interchangeable."""

from collections.abc import Iterator, Mapping

from serve_app.config.pools import PoolConfig


def find_model_pool_errors(pools: list[PoolConfig]) -> Iterator[str]:
    """`pools` are all that may serve one model: its own, its fallbacks and its rollout's."""
    first_pool = pools[0]
    if other_pool := next((pool for pool in pools if pool.task != first_pool.task), None):
        yield (
            f"pool {first_pool.name!r} has task {first_pool.task}, but pool {other_pool.name!r} "
            f"has task {other_pool.task}; give each task a model of its own"
        )
    elif first_pool.task == "embed" and (len(pools) > 1 or len(first_pool.urls) > 1):
        external_pools = [pool for pool in pools if pool.urls]
        if unnamed_pools := [pool.name for pool in external_pools if not pool.served_model]:
            yield (
                f"set served_model on pool {unnamed_pools[0]!r}: all servers of an embedding "
                "model must run the same weights, or their vectors are not comparable"
            )
        elif error := find_incomparable_vectors_error(
            {pool.name: pool.served_model for pool in external_pools}
        ) or find_incomparable_vectors_error(
            {pool.name: pool.tokenizer for pool in external_pools}
        ):
            yield error


def find_incomparable_vectors_error(models_by_pool: Mapping[str, str | None]) -> str | None:
    if len(set(models_by_pool.values())) <= 1:
        return None
    details = ", ".join(f"{pool} has {model}" for pool, model in models_by_pool.items())
    return (
        f"its pools serve different embedding models, whose vectors are not comparable "
        f"({details}); give each a model name of its own"
    )
