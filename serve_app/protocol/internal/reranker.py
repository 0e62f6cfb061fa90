"""The queries that a Reranker application evaluates for each passage of a list."""

from msgspec import Struct, field


class SimilarityQuery(Struct, frozen=True, tag="similarity_query"):
    """Scores a passage's similarity to the nearest of `examples`, from 0 to 1."""

    examples: list[str] = field(name="examples")


class EntityQuery(Struct, frozen=True, tag="entity_query"):
    """Finds the spans of a passage that have one of `labels`."""

    labels: list[str] = field(name="labels")


# A `str` query scores the passage's relevance.
RerankerQuery = str | SimilarityQuery | EntityQuery
# (start offset in the passage, end offset, model confidence)
EntitySpan = tuple[int, int, float]
