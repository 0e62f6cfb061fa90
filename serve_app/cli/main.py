"""Declares the commands. Each defers its imports, so that the others start quickly."""

from pathlib import Path
from typing import Annotated, Any

import typer

from serve_app.cli.documents import read_document
from serve_app.cli.terminal import handle_command_errors
from serve_app.config.api_keys import generate_api_key, hash_api_key

DocumentArgument = Annotated[Path, typer.Argument(help="A PDF, DOCX or text file.")]
ModelOption = Annotated[str | None, typer.Option(help="Model name. Default: the gateway's first.")]
UrlOption = Annotated[
    str | None,
    typer.Option(envvar="OPENAI_BASE_URL", help="Gateway URL. Default: the local gateway."),
]
EncodingOption = Annotated[
    str | None, typer.Option(help="A text file's encoding, such as gb18030. Default: detected.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
BudgetOption = Annotated[
    int | None, typer.Option(min=0, help="Maximum tokens for model calls. Default: 16,000.")
]

app = typer.Typer(
    help="An OpenAI-compatible gateway that counts, routes and shrinks requests to vLLM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command("up")
@handle_command_errors()
def start_gateway(
    file: Annotated[Path | None, typer.Argument(help="A Serve config file.")] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Override the HTTP port.")
    ] = None,
    drain_timeout: Annotated[
        int,
        typer.Option(min=0, max=86400, help="Seconds that requests may run after a stop signal."),
    ] = 15,
) -> None:
    """Run the gateway on this machine until Ctrl-C. The default config has two CPU models."""
    from serve_app.cli.local_cluster.environment import enter_isolated_environment

    # Ray reads these environment variables at import time.
    with enter_isolated_environment():
        from serve_app.cli.commands.up import run_up

        run_up(file, port, drain_timeout)


@app.command("check")
@handle_command_errors()
def check_configs(
    files: Annotated[
        list[Path],
        typer.Argument(help="Serve files, their cluster launcher file, or RayServices."),
    ],
    online: Annotated[
        bool, typer.Option("--online", help="Download model configs from Hugging Face.")
    ] = False,
) -> None:
    """Validate config files offline, including settings that would fail only once deployed."""
    from serve_app.cli.commands.check import run_check

    run_check(files, online)


def _build_per_pool_option(help_text: str) -> Any:
    return typer.Option(metavar="[POOL=]N", help=help_text, rich_help_panel="Pools")


@app.command("plan")
@handle_command_errors()
def plan_capacity(
    source: Annotated[
        str | None,
        typer.Argument(help="A CSV trace, or a ledger's file or URL. Default: from --config."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A Serve config file.")] = None,
    p95_wait: Annotated[
        float, typer.Option(min=0, max=3600, help="Target p95 wait, in seconds.")
    ] = 5,
    max_shrunk: Annotated[
        float, typer.Option(min=0, max=100, help="Maximum percentage of requests shrunk.")
    ] = 100,
    load: Annotated[float, typer.Option(min=0.001, max=1000, help="Arrival rate multiplier.")] = 1,
    plot: Annotated[Path | None, typer.Option(help="Save a plot, as PNG, SVG or PDF.")] = None,
    json: JsonOption = False,
    days: Annotated[
        float, typer.Option(min=0, max=3650, help="Days of ledger history to replay.")
    ] = 7,
    max_requests: Annotated[
        int, typer.Option(min=1, help="Replay only the peak window of this many requests.")
    ] = 10_000,
    pool: Annotated[
        list[str] | None,
        typer.Option(metavar="POOL=N", help="Pool context window.", rich_help_panel="Pools"),
    ] = None,
    prefill: Annotated[
        list[str] | None, _build_per_pool_option("Prompt tokens per second per replica.")
    ] = None,
    decode: Annotated[
        list[str] | None, _build_per_pool_option("Output tokens per second per request.")
    ] = None,
    kv_tokens: Annotated[
        list[str] | None, _build_per_pool_option("KV cache tokens per replica.")
    ] = None,
    cost: Annotated[
        list[str] | None, _build_per_pool_option("Cost per replica. Default: its GPU count.")
    ] = None,
    max_replicas: Annotated[
        list[str] | None, _build_per_pool_option("Maximum replica count to simulate.")
    ] = None,
    app: Annotated[str | None, typer.Option(help="App for requests that have none.")] = None,
    model: Annotated[str | None, typer.Option(help="Model for requests that have none.")] = None,
    shrink: Annotated[bool | None, typer.Option(help="Allow shrinking, for every app.")] = None,
    cap: Annotated[
        int | None, typer.Option(min=1, max=10**15, help="Maximum prompt tokens, for every app.")
    ] = None,
    downgrade_after: Annotated[
        float | None,
        typer.Option(min=0.001, max=86400, help="Downgrade delay in seconds, for every app."),
    ] = None,
) -> None:
    """Replay traffic on simulated engines, and find the cheapest fleet that meets a target."""
    from serve_app.cli.commands.plan import parse_per_pool_option, parse_pool_windows, run_plan
    from serve_app.cli.planner.policies import PolicyOverrides
    from serve_app.cli.planner.scenario_builder import PlannerOptions
    from serve_app.cli.planner.trial import CapacityTarget

    options = PlannerOptions(
        parse_pool_windows(pool),
        parse_per_pool_option("--prefill", prefill),
        parse_per_pool_option("--decode", decode),
        parse_per_pool_option("--kv-tokens", kv_tokens, integer_only=True),
        parse_per_pool_option("--cost", cost),
        parse_per_pool_option("--max-replicas", max_replicas, integer_only=True, max_value=4096),
        PolicyOverrides(app, model, shrink, cap, downgrade_after),
        load,
        max_requests,
    )
    is_target_met = run_plan(
        source, config, days, options, CapacityTarget(p95_wait, max_shrunk / 100), plot, json
    )
    raise typer.Exit(0 if is_target_met else 3)


@app.command("audit")
@handle_command_errors()
def audit_usage(
    ledger: Annotated[
        str | None, typer.Argument(help="A ledger's file or URL. Default: the ledger of `up`.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Read this Serve file's ledger.")] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="Days to report, ending today.")] = 7,
    top: Annotated[int, typer.Option(min=1, max=1000, help="Entries to list per section.")] = 5,
    json: JsonOption = False,
) -> None:
    """List the top apps, users and endpoints by token usage, with findings and advice for each."""
    from serve_app.cli.commands.audit import run_audit

    run_audit(ledger, config, days, top, json)


@app.command("key")
def generate_key() -> None:
    """Generate an API key and its SHA-256 hash for the config."""
    api_key = generate_api_key()
    typer.echo(f"key: {api_key}\nkey_sha256: [{hash_api_key(api_key)}]")
    typer.echo("Give the key to its app, and put only the hash in the config.", err=True)


@app.command("ask")
@handle_command_errors()
def ask_question(
    file: DocumentArgument,
    question: str,
    model: ModelOption = None,
    url: UrlOption = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="Maximum output tokens.")] = None,
    encoding: EncodingOption = None,
    report: Annotated[Path | None, typer.Option(help="Save the context report as JSON.")] = None,
) -> None:
    """Ask a question about a file, and report what was removed. Reads OPENAI_API_KEY."""
    from serve_app.cli.commands.ask import run_ask

    run_ask(read_document(file, encoding), question, model, url, max_tokens, report)


@app.command("spans")
@handle_command_errors()
def list_spans(
    file: DocumentArgument,
    budget_tokens: Annotated[
        int | None, typer.Option(min=0, help="Token limit for the highest-value spans.")
    ] = None,
    model: ModelOption = None,
    url: UrlOption = None,
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """List a contract's clauses by type: parties, payment, liability and so on."""
    from serve_app.cli.commands import contracts

    contracts.run_spans(
        read_document(file, encoding), {"model": model, "budget_tokens": budget_tokens}, url, json
    )


@app.command("analyze")
@handle_command_errors()
def analyze_contract(
    file: DocumentArgument,
    instruction: str,
    budget_tokens: BudgetOption = None,
    model: ModelOption = None,
    url: UrlOption = None,
    encoding: EncodingOption = None,
    json: JsonOption = False,
) -> None:
    """Apply an instruction to each typed clause of a contract, on the model selected by rules."""
    from serve_app.cli.commands import contracts

    contracts.run_analyze(
        read_document(file, encoding),
        instruction,
        {"model": model, "budget_tokens": budget_tokens},
        url,
        json,
    )


@app.command("diff")
@handle_command_errors()
def compare_contracts(
    earlier: DocumentArgument,
    later: DocumentArgument,
    budget_tokens: BudgetOption = None,
    model: ModelOption = None,
    url: UrlOption = None,
    encoding: EncodingOption = None,
    json: JsonOption = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Print tokens and latency per step.")
    ] = False,
) -> None:
    """Compare two versions of a contract. With --budget-tokens 0, no model is called."""
    from serve_app.cli.commands import contracts

    document_a, document_b = read_document(earlier, encoding), read_document(later, encoding)
    contracts.run_diff(
        document_a, document_b, {"model": model, "budget_tokens": budget_tokens}, url, json, debug
    )
