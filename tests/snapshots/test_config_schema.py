"""Config key paths, types, defaults, bounds and enum values."""

import json

import pytest

from serve_app.config.applications import EngineArgs, GatewayArgs, RerankerArgs, SummarizerArgs
from serve_app.config.gateway import GatewayConfig
from tests.snapshots.snapshot import assert_snapshot

IGNORED_KEYWORDS = {"title", "description", "examples", "$defs", "required"}


def flatten_schema(schema, definitions, path, required=False):
    """Yields a line for each node of a JSON schema, with references resolved."""
    node = dict(schema)
    if reference := node.pop("$ref", None):
        node = definitions[reference.rpartition("/")[2]] | node
    for key, child in node.pop("properties", {}).items():
        is_required = key in node.get("required", ())
        yield from flatten_schema(child, definitions, f"{path}.{key}", is_required)
    for child in node.pop("patternProperties", {}).items():
        yield from flatten_schema(child[1], definitions, f"{path}.<{child[0]}>")
    for keyword, suffix in (
        ("items", "[]"),
        ("additionalProperties", ".*"),
        ("propertyNames", ".<key>"),
    ):
        if isinstance(node.get(keyword), dict):
            yield from flatten_schema(node.pop(keyword), definitions, path + suffix)
    for alternative in node.pop("anyOf", ()):
        if alternative == {"type": "null"}:
            node["nullable"] = True
        else:
            yield from flatten_schema(alternative, definitions, path)
    keywords = {key: value for key, value in node.items() if key not in IGNORED_KEYWORDS}
    suffix = " required" if required else ""
    yield f"{path} {json.dumps(keywords, sort_keys=True, ensure_ascii=False)}{suffix}"


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("gateway", GatewayConfig),
        ("gateway_args", GatewayArgs),
        ("engine_args", EngineArgs),
        ("summarizer_args", SummarizerArgs),
        ("reranker_args", RerankerArgs),
    ],
)
def test_config_schema_matches_snapshot(name, model):
    schema = model.model_json_schema()
    assert_snapshot(f"config_{name}.txt", flatten_schema(schema, schema.get("$defs", {}), "$"))
