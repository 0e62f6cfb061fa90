"""The reply of the Ingress and the Router to `weighbridge up`, while it stops the gateway."""

from collections.abc import Iterable

from msgspec import Struct, field

from serve_app.protocol.internal.request_record import RequestRecord

# The app and the tokens charged to it, by lease ID.
Charges = dict[str, tuple[str, int]]


class ShutdownStatus(Struct, frozen=True):
    """What would be lost if the replica exited now."""

    running_request_count: int = field(name="running_request_count", default=0)
    unsaved_charges: Charges = field(name="unsaved_charges", default_factory=dict)
    has_unsaved_controls: bool = field(name="has_unsaved_controls", default=False)
    # The cause of the last commit's failure.
    database_error: str | None = field(name="database_error", default=None)


def build_charges(records: Iterable[RequestRecord]) -> Charges:
    return {
        record.id: (record.app or "", record.total_tokens)
        for record in records
        if record.is_billable
    }
