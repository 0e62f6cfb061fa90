"""`weighbridge audit`: prints a ledger's top token consumers, with advice for each."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa
import typer
from pydantic import ValidationError

from serve_app.cli.commands.plan import get_ledger_url, load_gateway_document
from serve_app.cli.terminal import CommandError
from serve_app.config.applications import GatewayArgs
from serve_app.config.gateway import GatewayConfig
from serve_app.storage.database import LedgerError, get_schema_revision
from serve_app.storage.ledger_store import LedgerStore
from serve_app.storage.read_only import (
    build_sqlite_url,
    format_database_location,
    open_read_only_ledger,
)
from serve_app.storage.reports.models import AuditReport, AuditSubject, UsageTotals
from serve_app.storage.reports.reader import ReportReader
from serve_app.storage.tables import SCHEMA_REVISION

_LINE_WIDTH, _MAX_NAME_LENGTH = 100, 60


def run_audit(
    source: str | None, config_file: Path | None, days: int, top_count: int, as_json: bool
) -> None:
    try:
        with open_read_only_ledger(_resolve_ledger_url(source, config_file)) as engine:
            audit = _build_audit(engine, days, top_count)
    except LedgerError as error:
        raise CommandError(str(error)) from None
    if as_json:
        # ASCII escapes preserve every name exactly and neutralize terminal control characters.
        typer.echo(json.dumps(msgspec.to_builtins(audit), indent=2))
    else:
        typer.echo("\n".join(_format_audit(audit)))


def _resolve_ledger_url(source: str | None, config_file: Path | None) -> str:
    if source is not None and config_file:
        raise CommandError("specify a ledger or --config, not both")
    if source is not None:
        return source if "://" in source else build_sqlite_url(Path(source))
    return (
        get_ledger_url(load_gateway_document(config_file))
        if config_file
        else GatewayArgs().database
    )


def _build_audit(engine: sa.Engine, days: int, top_count: int) -> AuditReport:
    ledger_location = format_database_location(engine)
    with engine.connect() as connection:
        revision = get_schema_revision(connection)
    if revision is None:
        raise CommandError(f"{ledger_location} is not a ledger: it has no schema revision")
    if revision != SCHEMA_REVISION:
        is_older = revision < SCHEMA_REVISION
        hint = "Start the gateway on it once to migrate it" if is_older else "Upgrade weighbridge"
        raise CommandError(
            f"{ledger_location} has format {revision!r}, and audit requires {SCHEMA_REVISION!r}. "
            f"{hint}."
        )
    config = _load_stored_config(engine)
    time_zone = ZoneInfo(config.time_zone if config else "UTC")
    audit = ReportReader(engine, time_zone).build_audit(days, top_count, config)
    if not audit.totals.requests:
        raise CommandError(
            f"{ledger_location} holds no request from {audit.period.first} to {audit.period.last}. "
            "Increase --days to include earlier requests."
        )
    return audit


def _load_stored_config(engine: sa.Engine) -> GatewayConfig | None:
    """Returns the Router's last valid config, whose `time_zone` defines the daily aggregates."""
    config_json = LedgerStore(engine).load_last_good_config()
    try:
        return GatewayConfig.model_validate_json(config_json) if config_json else None
    except ValidationError:
        raise CommandError(
            f"{format_database_location(engine)} stores a config that this release cannot parse"
        ) from None


def _format_audit(audit: AuditReport) -> Iterator[str]:
    period = f"{audit.period.first} to {audit.period.last}"
    yield f"{period} ({audit.time_zone}): {_format_totals(audit.totals)}"
    sections = {"apps": audit.apps, "users": audit.users, "endpoints": audit.endpoints}
    for title, subjects in sections.items():
        yield f"\nTop {title}"
        if not subjects:
            yield "  None recorded."
        for rank, subject in enumerate(subjects, 1):
            yield from _format_subject(rank, subject)


def _format_subject(rank: int, subject: AuditSubject) -> Iterator[str]:
    name = _escape_name(subject.name) + (f" of {_escape_name(subject.app)}" if subject.app else "")
    yield f"{rank:3}. {name} ({subject.share:.1%}): {_format_totals(subject.totals)}"
    for finding in subject.findings:
        text = f"{finding.evidence[0].upper()}{finding.evidence[1:]}. {finding.advice}"
        yield textwrap.fill(text, _LINE_WIDTH, initial_indent="     - ", subsequent_indent=" " * 7)
    if not subject.findings:
        yield "     " + ("No findings." if subject.judged else "Too few requests to assess.")


def _format_totals(totals: UsageTotals) -> str:
    saved_text = f", {totals.saved_tokens:,} saved" if totals.saved_tokens else ""
    requests_text = f"{totals.requests:,} request{'' if totals.requests == 1 else 's'}"
    return f"{totals.charged_tokens:,} tokens{saved_text}, {requests_text}"


def _escape_name(name: str) -> str:
    """`name` is client input. Escaping, unlike stripping, keeps distinct names distinct."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)
    return text if len(text) <= _MAX_NAME_LENGTH else f"{text[:_MAX_NAME_LENGTH]}..."
