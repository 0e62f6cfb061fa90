"""Accumulates the identifiers and errors of the tool rounds that were dropped from an agent run."""

from collections import defaultdict

from serve_app.text.shrinking.history.stubs import TextDigest

MAX_IDENTIFIERS, _MAX_KEY_LINES = 1000, 16
# Each update multiplies the earlier weights by this.
_DECAY = 0.8
# An identifier that the agent has used is more likely to be used again than one that it has seen.
_CALL_WEIGHT = 2
# The rank in a text's digest at which an identifier's weight is halved.
_HALF_WEIGHT_RANK = 10


class RunDigest:
    def __init__(self) -> None:
        self._weights: dict[str, float] = {}
        self._key_lines: list[str] = []

    def add_rounds(self, calls: list[TextDigest], results: list[TextDigest]) -> TextDigest:
        """Return the digest of all rounds so far. Its key lines are newest first."""
        weights = defaultdict(
            float, {item: _DECAY * value for item, value in self._weights.items()}
        )
        for digests, weight in ((calls, _CALL_WEIGHT), (results, 1)):
            for digest in digests:
                for rank, identifier in enumerate(digest.identifiers):
                    weights[identifier] += weight / (1 + rank / _HALF_WEIGHT_RANK)
        identifiers = sorted(weights, key=weights.__getitem__, reverse=True)[:MAX_IDENTIFIERS]
        self._weights = {identifier: weights[identifier] for identifier in identifiers}
        new_lines = [line for digest in reversed(results) for line in digest.key_lines]
        self._key_lines = list(dict.fromkeys(new_lines + self._key_lines))[:_MAX_KEY_LINES]
        return TextDigest(tuple(identifiers), tuple(self._key_lines))
