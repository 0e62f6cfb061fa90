"""The messages between deployments. Changing a line here breaks a rolling upgrade."""

import ast
import inspect

import msgspec
import pytest
from msgspec import inspect as type_info

from deployments.console import Console
from deployments.engine import Engine
from deployments.estimator import Estimator
from deployments.reranker import Reranker
from deployments.router import Router
from deployments.truncation import Truncation
from serve_app.gateway.pipeline.worker_client import (
    ContractJob,
    ContractResult,
    EstimatorJob,
    FileResult,
    ShrinkOutcome,
)
from serve_app.protocol.internal.control import ControlCommand, RouterStatus
from serve_app.protocol.internal.replies import CallReply
from serve_app.protocol.internal.reranker import RerankerQuery
from serve_app.protocol.internal.routing import Heartbeat, LeaderState, SyncRequest, SyncResponse
from serve_app.protocol.internal.web_request import WebRequest
from serve_app.router.rpc import RouterAddress
from serve_app.text.shrinking.job import ShrinkJob
from serve_app.text.tokenization.prompt_counting import CountResult
from tests.snapshots.snapshot import assert_snapshot

MESSAGE_TYPES = {
    "sync_request": SyncRequest,
    "sync_response": SyncResponse,
    "leader_state": LeaderState,
    "heartbeat": Heartbeat,
    "router_address": RouterAddress,
    "router_status": RouterStatus,
    "control_command": ControlCommand,
    "reply": CallReply,
    "count_job": EstimatorJob,
    "count_result": CountResult,
    "shrink_job": ShrinkJob,
    "shrink_outcome": ShrinkOutcome,
    "contract_job": ContractJob,
    "contract_result": ContractResult,
    "file_result": FileResult,
    "reranker_query": RerankerQuery,
    "web_request": WebRequest,
}


def walk_type(path, info):
    """Yields the wire path and type of `info`, and of everything that it contains."""
    match info:
        case type_info.Metadata():
            yield from walk_type(path, info.type)
        case type_info.UnionType():
            for member in info.types:
                yield from walk_type(path, member)
        case type_info.StructType():
            path += f"<{info.tag}>" if info.tag else ""
            yield path, info
            for field in info.fields:
                optional = "" if field.required else "?"
                yield from walk_type(f"{path}.{field.encode_name}{optional}", field.type)
        case type_info.TupleType():
            for index, item in enumerate(info.item_types):
                yield from walk_type(f"{path}[{index}]", item)
        case type_info.DictType():
            yield from walk_type(f"{path}{{}}", info.value_type)
        case type_info.CollectionType():
            yield from walk_type(f"{path}[]", info.item_type)
        case _:
            yield path, info


def describe_type(info):
    match info:
        case type_info.EnumType():
            return "|".join(member.value for member in info.cls)
        case type_info.LiteralType():
            return "|".join(sorted(map(str, info.values)))
    return type(info).__name__.removesuffix("Type").lower()


NODES = [
    node
    for name, message_type in MESSAGE_TYPES.items()
    for node in walk_type(name, type_info.type_info(message_type))
]
STRUCTS = {
    base: None
    for _, info in NODES
    if isinstance(info, type_info.StructType)
    for base in info.cls.__mro__
    if issubclass(base, msgspec.Struct) and base is not msgspec.Struct
}


def test_wire_format_matches_snapshot():
    assert_snapshot("wire_format.txt", [f"{path} {describe_type(info)}" for path, info in NODES])


@pytest.mark.parametrize("struct", STRUCTS, ids=lambda struct: struct.__name__)
def test_wire_names_are_independent_of_python_names(struct):
    (definition,) = ast.parse(inspect.getsource(struct)).body
    implicit_fields = [
        statement.target.id
        for statement in definition.body
        if isinstance(statement, ast.AnnAssign) and "name=" not in ast.unparse(statement)
    ]
    assert not implicit_fields, "Declare each with `field(name=...)`."
    assert struct.__struct_config__.tag != struct.__name__


def test_deployment_methods_match_snapshot():
    deployments = [Console, Engine, Estimator, Reranker, Router, Truncation]
    lines = [
        f"{deployment.__name__}.{name} takes {method.__code__.co_argcount - 1}"
        for deployment in deployments
        for name, method in inspect.getmembers(deployment, inspect.isfunction)
        if name == "__call__" or not name.startswith("_")
    ]
    assert_snapshot("deployment_methods.txt", lines)
