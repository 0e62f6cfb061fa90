"""The reply to a call between deployments: a result, or an error for the client."""

from typing import Any

from msgspec import Struct, field

from serve_app.common.serialization import decode_message
from serve_app.protocol.errors import ApiError


class RemoteError(Struct, frozen=True):
    status: int = field(name="status")
    type: str = field(name="type")
    code: str = field(name="code")
    message: str = field(name="message")
    param: str | None = field(name="param")
    retry_after_s: float | None = field(name="retry_after_s")


class CallReply[T](Struct, frozen=True):
    result: T | None = field(name="result", default=None)
    error: RemoteError | None = field(name="error", default=None)

    @classmethod
    def from_error(cls, error: ApiError) -> CallReply[T]:
        return cls(
            error=RemoteError(
                error.status,
                error.type,
                error.code,
                error.message,
                error.param,
                error.retry_after_s,
            )
        )


def decode_reply(data: bytes, result_type: Any) -> Any:
    """Returns the reply's result, or raises its error as a plain `ApiError`."""
    reply = decode_message(data, CallReply[result_type])
    if remote := reply.error:
        error = ApiError(remote.message, remote.param, retry_after_s=remote.retry_after_s)
        error.status, error.type, error.code = remote.status, remote.type, remote.code
        raise error
    return reply.result
