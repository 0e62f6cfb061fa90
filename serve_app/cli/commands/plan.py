"""`weighbridge plan`: parses options, loads traffic, runs the planner and prints the result."""

import math
import sys
from pathlib import Path

import typer
from pydantic import ValidationError

from serve_app.cli.planner.capacity_plan import CapacityPlan, build_capacity_plan
from serve_app.cli.planner.ledger_history import read_history
from serve_app.cli.planner.rate_fitting import EngineTiming
from serve_app.cli.planner.report import (
    format_conclusion,
    format_fleet,
    format_plan_json,
    format_plan_text,
)
from serve_app.cli.planner.scenario import DeployedFleet, FleetSizes, SimulationScenario
from serve_app.cli.planner.scenario_builder import PlannerOptions, build_scenario
from serve_app.cli.planner.trace_file import parse_trace
from serve_app.cli.planner.traffic import RequestArrival
from serve_app.cli.planner.trial import CapacityTarget
from serve_app.cli.terminal import CommandError, print_stderr, print_stdout
from serve_app.cli.text_file import read_text
from serve_app.config.applications import GatewayArgs
from serve_app.config.base import format_validation_errors
from serve_app.config.serve_file import RawConfig, find_gateway_application
from serve_app.storage.read_only import build_sqlite_url

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_SQLITE_MAGIC = b"SQLite format 3\0"
_CLEAR_LINE = "\r\x1b[K"


def parse_per_pool_option(
    option: str, values: list[str] | None, integer_only: bool = False, max_value: float = 1e12
) -> dict[str | None, float]:
    values_by_pool: dict[str | None, float] = {}
    for value in values or []:
        pool_name, _, text = value.rpartition("=")
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not 1e-6 <= number <= max_value or (integer_only and not number.is_integer()):
            expected_type = "an integer" if integer_only else "a number"
            raise CommandError(
                f"{option} {value}: {text!r} is not {expected_type} above 0 and up to {max_value:g}"
            )
        values_by_pool[pool_name or None] = number
    return values_by_pool


def parse_pool_windows(values: list[str] | None) -> dict[str, int]:
    windows_by_pool = parse_per_pool_option("--pool", values, integer_only=True)
    if None in windows_by_pool:
        raise CommandError("--pool requires a name and a context window, such as small=32768")
    return {str(name): int(window) for name, window in windows_by_pool.items()}


def run_plan(
    source: str | None,
    config_file: Path | None,
    days: float,
    options: PlannerOptions,
    target: CapacityTarget,
    plot_file: Path | None,
    json_output: bool,
) -> bool:
    """Returns whether any fleet meets `target`."""
    if plot_file and (
        plot_file.suffix.lower() not in _PLOT_SUFFIXES or not plot_file.parent.is_dir()
    ):
        raise CommandError(
            f"--plot must be a {', '.join(_PLOT_SUFFIXES)} file in an existing directory"
        )
    document = load_gateway_document(config_file) if config_file else None
    try:
        arrivals, timings, traffic_notes = _load_traffic(source or get_ledger_url(document), days)
        deployed_fleet = _load_deployed_fleet(document) if document else None
        scenario, notes = build_scenario(deployed_fleet, arrivals, timings, options)
        plan = _plan_with_progress(scenario, target)
    except ValidationError as error:
        raise CommandError("; ".join(format_validation_errors(error))) from None

    format_plan = format_plan_json if json_output else format_plan_text
    print_stdout(format_plan(plan, traffic_notes + notes))
    if json_output and not plan.is_target_met:
        print_stderr(f"{format_conclusion(plan)}.")
    if plot_file:
        from serve_app.cli.planner.plot import save_plot

        save_plot(plan, plot_file)
        print_stderr(f"Saved {plot_file}")
    return plan.is_target_met


def load_gateway_document(config_file: Path) -> RawConfig:
    # Deferred because it imports Ray, which takes seconds.
    from serve_app.cli.commands.check import load_serve_config

    document = load_serve_config(config_file)
    if not find_gateway_application(document):
        raise CommandError(f"{config_file} is not a Serve config file with a gateway")
    return document


def get_ledger_url(document: RawConfig | None) -> str:
    if document is None:
        raise CommandError("specify a trace, a ledger, or --config to use that gateway's ledger")
    try:
        return GatewayArgs.model_validate(
            find_gateway_application(document).get("args", {})
        ).resolve_database_url()
    except ValueError as error:
        raise CommandError(f"{error}. Specify the ledger's URL instead") from None


def _load_deployed_fleet(document: RawConfig) -> DeployedFleet:
    # Deferred because it imports Ray.
    from serve_app.cli.planner.deployed_fleet import parse_deployed_fleet

    return parse_deployed_fleet(document)


def _load_traffic(
    source: str, days: float
) -> tuple[list[RequestArrival], dict[str, list[EngineTiming]] | None, list[str]]:
    if "://" not in source:
        file = Path(source)
        if not _is_sqlite(file):
            text = read_text(file)
            try:
                return parse_trace(text), None, []
            except CommandError as error:
                raise CommandError(f"{file}, {error}") from None
        source = build_sqlite_url(file)
    history = read_history(source, days)
    note = f"The ledger's last {days:g} days, without previews or requests over budget."
    if history.no_output_count:
        note += f" {history.no_output_count:,} had no output, and use their app's median length."
    return history.arrivals, history.timings, [note]


def _is_sqlite(file: Path) -> bool:
    # Reading from a pipe would consume its data.
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _plan_with_progress(scenario: SimulationScenario, target: CapacityTarget) -> CapacityPlan:
    is_tty = sys.stderr.isatty()

    def print_progress(sizes: FleetSizes) -> None:
        line = f"Trying {format_fleet(scenario, sizes)}"
        typer.echo(_CLEAR_LINE + line if is_tty else line, nl=not is_tty, err=True)

    try:
        return build_capacity_plan(scenario, target, print_progress)
    finally:
        if is_tty:
            typer.echo(_CLEAR_LINE, nl=False, err=True)
