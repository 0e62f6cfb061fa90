"""The errors that clients receive, each with its HTTP status and OpenAI `type` and `code`.

Agent frameworks treat "exceeds the limit of" as a context overflow, so only a
`ContextLengthExceededError` may contain that phrase.
"""

import math
from typing import Any

from serve_app.protocol.context_report import ContextReport


class ApiError(Exception):
    status = 500
    type = "server_error"
    code = "internal_error"
    _headers: tuple[tuple[str, str], ...] = ()

    def __init__(
        self, message: str, param: str | None = None, *, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.retry_after_s = retry_after_s

    def to_dict(self) -> dict[str, Any]:
        return {"message": self.message, "type": self.type, "param": self.param, "code": self.code}

    def get_headers(self) -> dict[str, str]:
        if self.retry_after_s is None:
            return dict(self._headers)
        return {"retry-after": str(max(1, math.ceil(self.retry_after_s)))}


class BadRequestError(ApiError):
    status = 400
    type = "invalid_request_error"
    code = "invalid_request"


class ContextLengthExceededError(BadRequestError):
    code = "context_length_exceeded"

    def __init__(self, max_tokens: int, report: ContextReport, cause: str) -> None:
        # Clients such as LangChain look for the code in the message, not in its own field.
        super().__init__(
            f"This model's maximum context length is {max_tokens} tokens. However, your messages "
            f"resulted in {report.original_tokens} tokens, so the prompt is too long "
            f"({self.code}). {cause} {' '.join(report.advice)}",
            "messages",
        )
        self.report = report
        self.explanation = " ".join([cause, *report.advice])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"context_report": self.report}


class RequestExceedsBudgetError(BadRequestError):
    """The request is larger than the app's whole budget, so a retry cannot succeed."""

    code = "request_exceeds_budget"


class RateLimitExceededError(ApiError):
    """A token budget is temporarily exhausted."""

    status = 429
    type = "tokens"
    code = "rate_limit_exceeded"


class QuotaExceededError(ApiError):
    """The department's monthly quota is exhausted."""

    status = 429
    type = "insufficient_quota"
    code = "insufficient_quota"
    _headers = (("x-should-retry", "false"),)


class AuthenticationError(ApiError):
    status = 401
    type = "invalid_request_error"
    code = "invalid_api_key"
    _headers = (("www-authenticate", "Bearer"),)


class ForbiddenError(ApiError):
    status = 403
    type = "invalid_request_error"
    code = "forbidden"


class ConflictError(ApiError):
    status = 409
    type = "invalid_request_error"
    code = "conflict"


class NotFoundError(ApiError):
    status = 404
    type = "invalid_request_error"
    code = "not_found"


class ModelNotFoundError(NotFoundError):
    code = "model_not_found"


class MethodNotAllowedError(ApiError):
    status = 405
    type = "invalid_request_error"
    code = "method_not_allowed"

    def __init__(self, path: str, allowed_method: str) -> None:
        super().__init__(f"{path} accepts only {allowed_method} requests.")
        self._headers = (("allow", allowed_method),)


class BodyTooLargeError(ApiError):
    status = 413
    type = "invalid_request_error"
    code = "request_too_large"

    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"The body is larger than {max_bytes} bytes. Send the document in parts.")


class EngineRejectedError(ApiError):
    """The engine rejected the request with a 4xx status."""

    type = "invalid_request_error"
    code = "engine_refused"

    def __init__(self, status: int, message: str, param: str | None) -> None:
        super().__init__(message.replace("exceeds the limit of", "is more than"), param)
        self.status = status


class ClientDisconnectedError(Exception):
    """Not an `ApiError`: it is recorded in the log and the ledger, and never sent."""

    status = 499
    code = "client_left"


class StreamInterruptedError(ApiError):
    """Sent as the last event of a stream whose engine failed."""

    status = 502
    code = "stream_interrupted"


class GatewayTimeoutError(ApiError):
    status = 504
    code = "timeout"
    _headers = (("x-should-retry", "false"),)


class ServiceUnavailableError(ApiError):
    status = 503
    code = "service_unavailable"

    def __init__(self, message: str) -> None:
        super().__init__(message, retry_after_s=5)


ROUTER_DOWN_MESSAGE = "The gateway's router is down, or cannot reach its database. Retry shortly."
