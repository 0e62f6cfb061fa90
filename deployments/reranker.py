import asyncio

from deployments.resources import get_gpu_fraction
from serve_app.common.serialization import decode_message
from serve_app.config.applications import RerankerArgs
from serve_app.engines.reranker.model import RerankingModel
from serve_app.engines.reranker.tagging import TaggingModel
from serve_app.protocol.internal.reranker import RerankerQuery
from serve_app.ray_internals import disable_drain_delay


class Reranker:
    """Scores passages against a query or examples, or tags their entities."""

    def __init__(self, args: RerankerArgs) -> None:
        disable_drain_delay()
        runtime_args = args.batch_size, args.device, get_gpu_fraction()
        self._model = (
            TaggingModel(args.model or "", *runtime_args)
            if args.kind == "token-classification"
            else RerankingModel(args.model, args.kind, *runtime_args)
        )

    async def __call__(
        self, app: str, message: bytes, passages: list[str], timeout_s: float
    ) -> object:
        query = decode_message(message, RerankerQuery)
        return await asyncio.to_thread(self._model.handle_query, app, query, passages, timeout_s)
