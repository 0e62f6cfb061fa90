"""Drains the gateway before `up` exits, and reports the usage that could not be saved."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable

from serve_app.cli.terminal import CommandError, print_stderr
from serve_app.protocol.internal.shutdown import ShutdownStatus

# How long the settlements may take to commit, once no request should be running.
_SETTLEMENT_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.1

# Takes the remaining drain time. Returns each replica's status by name: None if it did not reply.
StatusPoller = Callable[[float], dict[str, ShutdownStatus | None]]


def drain_gateway(poll_statuses: StatusPoller, get_drain_deadline: Callable[[], float]) -> None:
    """Returns once every request has ended and its charge is committed, or raises CommandError.

    `get_drain_deadline` returns the monotonic time at which running requests are cancelled.
    """
    idle_since, has_printed_progress = math.inf, False
    while True:
        remaining_s = max(0, get_drain_deadline() - time.monotonic())
        statuses = poll_statuses(remaining_s)
        if not (problems := _describe_problems(statuses)):
            return
        running_count = sum(status.running_request_count for status in statuses.values() if status)
        if not remaining_s or (not running_count and all(statuses.values())):
            idle_since = min(idle_since, time.monotonic())
        elif running_count and not has_printed_progress:
            has_printed_progress = True
            # The terminal, or the reader of a pipe, may have exited on the same signal.
            with contextlib.suppress(OSError):
                print_stderr(
                    f"Waiting up to {remaining_s:.0f} s for {_format_count(running_count)}. "
                    "Press Ctrl-C again to cancel them."
                )
        if time.monotonic() - idle_since >= _SETTLEMENT_TIMEOUT_S:
            raise CommandError("\n  ".join(["the gateway stopped with unsaved state:", *problems]))
        time.sleep(_POLL_INTERVAL_S)


def _describe_problems(statuses: dict[str, ShutdownStatus | None]) -> list[str]:
    # An Ingress and the Router can both hold a charge, and the Ingress's is the more recent.
    tokens_by_app: defaultdict[str, dict[str, int]] = defaultdict(dict)
    problems = []
    for name, status in statuses.items():
        if status is None:
            problems.append(f"{name} did not respond, so its unsaved usage is unknown")
            continue
        for lease_id, (app, tokens) in status.unsaved_charges.items():
            tokens_by_app[app][lease_id] = max(tokens, tokens_by_app[app].get(lease_id, 0))
        if status.running_request_count:
            problems.append(f"{_format_count(status.running_request_count)} did not end in {name}")
        if status.has_unsaved_controls:
            problems.append("the latest changes to policies, grants, trips or rollouts")
        if status.database_error:
            problems.append(f"the ledger's last write failed: {status.database_error}")
    charges = [
        f"app {app}: {sum(tokens.values()):,} tokens in {_format_count(len(tokens))}"
        for app, tokens in sorted(tokens_by_app.items())
    ]
    return charges + problems


def _format_count(request_count: int) -> str:
    return f"{request_count:,} request{'' if request_count == 1 else 's'}"
