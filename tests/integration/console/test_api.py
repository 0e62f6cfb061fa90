"""The console API's OpenAPI schema, and its handling of methods, queries and bodies."""

import codecs
import csv
import json
import re

import jsonschema
from fastapi.openapi.models import OpenAPI

from tests.integration.console.routes import API_ROUTES, SCHEMA_PATH
from tests.support.in_process import RANK_POLICY
from tests.support.report_samples import ENGLISH_TEXT

PUBLIC_PATHS = ("/api/sign-in", "/api/sign-out")


async def fetch_schema(gateway, prefix=""):
    return (await gateway.create_client("mine", prefix).get(SCHEMA_PATH)).json()


def index_operations(schema):
    return {
        (method.upper(), path.removeprefix("/console")): operation
        for path, operations in schema["paths"].items()
        for method, operation in operations.items()
    }


def validate_content(schema, description, value):
    value_schema = description["content"]["application/json"]["schema"]
    jsonschema.Draft202012Validator(value_schema | {"components": schema["components"]}).validate(
        value
    )


async def test_schema_lists_every_api_route_with_its_security_and_errors(gateway):
    schema = await fetch_schema(gateway)
    OpenAPI.model_validate(schema)
    operations = index_operations(schema)
    assert sorted(operations) == sorted(API_ROUTES)
    assert schema["components"]["securitySchemes"]["bearer"] == {"type": "http", "scheme": "bearer"}
    for (method, path), operation in operations.items():
        assert ({"bearer": []} in operation.get("security", [])) == (path not in PUBLIC_PATHS), path
        assert operation["responses"].keys() in ({"200", "default"}, {"204", "default"}), path
        assert ("requestBody" in operation) == (method != "GET" and path != "/api/sign-out"), path
    references = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(schema)))
    assert references == schema["components"]["schemas"].keys()


async def test_schema_describes_query_parameters_and_path_prefix(gateway):
    schema = await fetch_schema(gateway, "/llm")
    assert schema["servers"] == [{"url": "/llm"}]
    assert (await fetch_schema(gateway))["servers"] == [{"url": "/"}]
    operation = index_operations(schema)["GET", "/api/breakdown"]
    parameters = {parameter["name"]: parameter for parameter in operation["parameters"]}
    assert parameters.keys() == {"app", "department", "days", "by", "limit", "format"}
    assert (parameters["by"]["required"], parameters["days"]["schema"]["maximum"]) == (True, 366)
    assert operation["responses"]["200"]["content"].keys() == {"application/json", "text/csv"}


async def test_requests_and_responses_conform_to_schema(gateway):
    await gateway.send_chat("mine", user="alice")
    (row,) = await gateway.wait_for_requests("mine", 1)
    schema, admin = await fetch_schema(gateway), gateway.create_client("admin")
    operations = index_operations(schema)
    query = {"app": "mine", "by": "user", "id": row["record"]["id"]}
    for method, path, body in [
        ("POST", "/api/grants", {"app": "mine", "tokens": 5, "hours": 1}),
        ("POST", "/api/policy/trial", {"policy": RANK_POLICY, "text": ENGLISH_TEXT}),
        ("POST", "/api/policy/rollback", {"version": 1, "based_on": 1}),
        ("PUT", "/api/policy", {"policy": RANK_POLICY, "based_on": 2, "staged": True}),
        *((method, path, None) for method, path in API_ROUTES if method == "GET"),
    ]:
        operation = operations[method, path]
        response = await admin.request(method, path, params=query, json=body)
        assert response.is_success, response.text
        if body:
            validate_content(schema, operation["requestBody"], body)
        if response.status_code == 200:
            validate_content(schema, operation["responses"]["200"], response.json())
    error_description = operations["GET", "/api/policy"]["responses"]["default"]
    validate_content(schema, error_description, (await admin.get("/api/policy")).json())


async def test_default_documentation_routes_are_disabled(gateway):
    for prefix in ("", "/api"):
        for path in ("/docs", "/redoc"):
            assert (await gateway.create_client("admin").get(prefix + path)).status_code == 404
    assert (await gateway.create_client("admin").get("/openapi.json")).status_code == 404


async def test_authentication_precedes_query_and_body_validation(gateway):
    client, headers = gateway.create_client(), {"content-type": "application/json"}
    for method, path in API_ROUTES:
        if path not in PUBLIC_PATHS:
            url = f"{path}?days=0&app=%00&format=xml"
            response = await client.request(method, url, content=b"{", headers=headers)
            assert response.status_code == 401, path


async def test_json_body_is_accepted_with_any_content_type(gateway):
    response = await gateway.create_client("mine-owner").put(
        "/api/policy",
        content=json.dumps({"policy": RANK_POLICY, "based_on": 1}),
        headers={"content-type": "application/x-www-form-urlencoded"},
    )
    assert response.json()["version"] == 2


async def test_blank_query_parameter_takes_its_default(gateway):
    response = await gateway.create_client("mine").get("/api/series?app=&days=&step=&format=")
    assert len(response.json()["data"]) == 7


async def test_head_is_served_and_allow_header_lists_every_method(gateway):
    client = gateway.create_client("mine")
    assert (await client.head("/api/policy")).status_code == 200
    for path, expected in (
        ("/api/policy", "GET, HEAD, PUT"),
        ("/api/compare", "POST"),
        ("/sign-in", "GET, HEAD, POST"),
        ("/static/console.js", "GET, HEAD"),
    ):
        response = await client.delete(path)
        assert (response.status_code, response.headers["allow"]) == (405, expected)


async def test_csv_export_matches_charged_tokens(gateway):
    usage = (await gateway.send_chat("odd", user="=用户-17")).json()["usage"]
    response = await gateway.create_client("odd").get("/api/breakdown?by=user&format=csv")
    assert response.content.startswith(codecs.BOM_UTF8)
    (row,) = csv.DictReader(response.content.decode("utf-8-sig").splitlines())
    assert (row["name"], int(row["charged_tokens"])) == ("'=用户-17", usage["total_tokens"])
