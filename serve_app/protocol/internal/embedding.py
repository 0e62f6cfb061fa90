"""The load status of the embedding model, which Truncation reports through the Router."""

from collections.abc import Iterable
from typing import Literal, get_args

# In increasing order of severity. A client that has no model reports "disabled".
EmbedderStatus = Literal["disabled", "ready", "loading", "failed"]


def get_worst_status(statuses: Iterable[EmbedderStatus]) -> EmbedderStatus:
    return max(statuses, key=get_args(EmbedderStatus).index, default="disabled")
