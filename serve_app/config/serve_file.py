"""Finds applications and deployments in a raw Serve file, which may be invalid."""

from typing import Any

RawConfig = dict[str, Any]

GATEWAY_IMPORT_PATH, ENGINE_IMPORT_PATH = "deployments.graph:gateway", "deployments.graph:engine"
SUMMARIZER_IMPORT_PATH, RERANKER_IMPORT_PATH = (
    "deployments.graph:summarizer",
    "deployments.graph:reranker",
)
# A Ray resource that only the head node has.
HEAD_NODE_RESOURCE = "node:__internal_head__"
MODEL_DEPLOYMENTS = {
    ENGINE_IMPORT_PATH: "Engine",
    SUMMARIZER_IMPORT_PATH: "Summarizer",
    RERANKER_IMPORT_PATH: "Reranker",
}


def get_import_path(application: RawConfig) -> str:
    """Normalize to `module:name`. Serve also accepts `module.name`."""
    return ":".join(str(application.get("import_path")).replace(":", ".").rsplit(".", 1))


def filter_dicts(value: object) -> list[RawConfig]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def find_gateway_application(document: RawConfig) -> RawConfig:
    applications = filter_dicts(document.get("applications"))
    return next((item for item in applications if get_import_path(item) == GATEWAY_IMPORT_PATH), {})


def find_deployment(application: RawConfig, name: str) -> RawConfig:
    deployments = filter_dicts(application.get("deployments"))
    return next((deployment for deployment in deployments if deployment.get("name") == name), {})


def find_router_deployment(application: RawConfig) -> RawConfig:
    return find_deployment(application, "Router")
