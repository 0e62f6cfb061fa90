"""`weighbridge check`, and the validation that `up`, `plan` and `audit` apply to a Serve file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import typer

from serve_app.cli.checks import settings
from serve_app.cli.checks.deployment import resolve_deployments
from serve_app.cli.checks.findings import CheckWarning, SkippedCheck
from serve_app.cli.checks.kuberay import parse_ray_service
from serve_app.cli.checks.launcher import is_launcher_file, parse_launcher_file
from serve_app.cli.checks.models import check_model_compatibility
from serve_app.cli.checks.nodes import ClusterSpec
from serve_app.cli.checks.placement import check_placement, find_eligible_node_types
from serve_app.cli.checks.validation import validate_serve_file
from serve_app.cli.terminal import CommandError, print_stderr
from serve_app.cli.yaml_file import read_documents, read_mapping
from serve_app.config.serve_file import RawConfig


def load_serve_file(file: Path) -> RawConfig:
    """Rejects only invalid files. Slow or risky settings are reported by `run_check`."""
    return _require_valid_document(file, read_mapping(file))


def load_serve_config(file: Path) -> RawConfig:
    """Loads a Serve file, or the `serveConfigV2` of a RayService."""
    for document in read_documents(file):
        if document.get("kind") == "RayService":
            return _require_valid_document(file, parse_ray_service(document, str(file))[0])
    return load_serve_file(file)


def _require_valid_document(file: Path, document: RawConfig) -> RawConfig:
    if errors := validate_serve_file(document):
        raise CommandError(_format_errors(file, errors))
    return document


def run_check(files: list[Path], online: bool) -> None:
    documents_by_file = {file: read_documents(file) for file in files}
    launcher_files = {
        file: parse_launcher_file(documents[0])
        for file, documents in documents_by_file.items()
        if len(documents) == 1 and is_launcher_file(documents[0])
    }
    if len(launcher_files) > 1 and len(documents_by_file) > len(launcher_files):
        raise CommandError("Serve files can be checked against only one cluster file at a time")
    cluster = next((cluster for cluster, _ in launcher_files.values()), None)
    results = [
        _report_findings(
            file,
            launcher_files[file][1]
            if file in launcher_files
            else _check_documents(file, file_documents, cluster, online),
        )
        for file, file_documents in documents_by_file.items()
    ]
    if not all(results):
        raise typer.Exit(1)


def _check_documents(
    file: Path, documents: list[RawConfig], cluster: ClusterSpec | None, online: bool
) -> list[str]:
    def check_serve_file(document: RawConfig, target_cluster: ClusterSpec | None) -> list[str]:
        return validate_serve_file(document) or list(
            _run_preflight_checks(document, target_cluster, online)
        )

    services = [candidate for candidate in documents if candidate.get("kind") == "RayService"]
    if not services and len(documents) > 1:
        return ["the file contains multiple YAML documents, and none is a RayService"]
    if not services:
        return check_serve_file(documents[0], cluster)
    findings = []
    for service in services:
        document, service_cluster, errors = parse_ray_service(service, str(file))
        findings += errors + check_serve_file(document, service_cluster)
    return findings


def _run_preflight_checks(
    document: RawConfig, cluster: ClusterSpec | None, online: bool
) -> Iterator[str]:
    """Finds what would fail or be slow once the valid Serve file `document` is deployed."""
    yield from settings.check_controller_env_vars(document)
    deployments = resolve_deployments(document, bool(cluster and cluster.has_gpu))
    if option_errors := [
        error for deployment in deployments for error in deployment.validate_options()
    ]:
        yield from option_errors
        return
    yield from settings.check_ledger_databases(deployments, cluster)
    for deployment in deployments:
        yield from settings.check_autoscaling(deployment)
        yield from settings.check_gpu_allocation(deployment)
        if cluster:
            yield from settings.check_auto_backend(deployment, cluster)
        yield from check_model_compatibility(
            deployment, find_eligible_node_types(deployment, cluster) if cluster else [], online
        )
    if cluster:
        yield from check_placement(deployments, cluster)
    elif any(deployment.gpu_count for deployment in deployments):
        yield SkippedCheck("placement and GPU memory, which need a valid cluster file as well")


def _report_findings(file: Path, findings: list[str]) -> bool:
    if errors := [finding for finding in findings if not isinstance(finding, CheckWarning)]:
        print_stderr(f"error: {_format_errors(file, errors)}")
    else:
        typer.echo(f"{file}: valid")
    for finding in findings:
        if isinstance(finding, CheckWarning):
            print_stderr(f"  {finding.label}: {finding}")
    return not errors


def _format_errors(file: Path, errors: Iterable[str]) -> str:
    return "\n  ".join([f"{file} is not valid:", *errors])
