"""Rewrites the tables of configuration.md from the config models' fields.

Each table is between `<!-- generated: ModelName -->` and `<!-- end generated -->`. The text
outside the markers is edited by hand.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from serve_app.config.applications import EngineArgs, GatewayArgs, RerankerArgs
from serve_app.config.base import SECONDS_PER_UNIT, StrictModel
from serve_app.config.gateway import GatewayConfig

PAGE_PATH = Path(__file__).with_name("configuration.md")

_GENERATED_BLOCK = re.compile(r"<!-- generated: (\w+) -->\n.*?<!-- end generated -->", re.DOTALL)
_HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
_BOUND_OPERATORS = {
    "exclusiveMinimum": ">",
    "minimum": "≥",
    "exclusiveMaximum": "<",
    "maximum": "≤",
}
_MIB = 2**20

type JsonSchema = dict[str, Any]


class _SchemaGenerator(GenerateJsonSchema):
    """Omits the titles derived from field names, so that a title always names a type."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _iter_models(annotation: object) -> Iterator[type[StrictModel]]:
    if isinstance(annotation, type) and issubclass(annotation, StrictModel):
        yield annotation
        for field in annotation.model_fields.values():
            yield from _iter_models(field.annotation)
    for type_argument in get_args(annotation):
        yield from _iter_models(type_argument)


CONFIG_MODELS = {
    model.__name__: model
    for model in _iter_models(GatewayArgs | GatewayConfig | EngineArgs | RerankerArgs)
}


def render_page(page: str) -> str:
    """Return `page` with every generated block rebuilt. Each config model must have a block."""
    links = {
        block[1]: _format_heading_link(_HEADING.findall(page, 0, block.start())[-1])
        for block in _GENERATED_BLOCK.finditer(page)
    }
    if mismatched_names := links.keys() ^ CONFIG_MODELS.keys():
        raise ValueError(
            f"{PAGE_PATH.name} must have one `<!-- generated: ModelName -->` block for each config "
            f"model; add or remove the blocks for {sorted(mismatched_names)}"
        )
    return _GENERATED_BLOCK.sub(lambda block: _render_block(CONFIG_MODELS[block[1]], links), page)


def _render_block(model: type[StrictModel], links: dict[str, str]) -> str:
    schemas = model.model_json_schema(schema_generator=_SchemaGenerator)["properties"]
    # A base class with a table of its own already lists the inherited fields.
    base_model = CONFIG_MODELS.get(model.__base__.__name__, StrictModel)
    lines = ["| Key | Type | Default | Description |", "|---|---|---|---|"]
    for name, field in sorted(
        model.model_fields.items(), key=lambda item: not item[1].is_required()
    ):
        if name not in base_model.model_fields:
            type_name = _format_type(schemas[name], links)
            default = _format_default(field, type_name)
            lines.append(f"| `{name}` | {type_name} | {default} | {field.description} |")
    return "\n".join(
        [f"<!-- generated: {model.__name__} -->", "", *lines, "", "<!-- end generated -->"]
    )


def _format_heading_link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}](#{anchor})"


def _format_type(schema: JsonSchema, links: dict[str, str]) -> str:
    match schema:
        case {"title": title}:
            return title
        case {"$ref": reference}:
            return links[reference.rpartition("/")[2]]
        case {"anyOf": [value_schema, {"type": "null"}]}:
            return _format_type(value_schema, links)
        case {"enum": [*values, last_value]}:
            return ", ".join(f"`{value}`" for value in values) + f" or `{last_value}`"
        case {"items": item_schema}:
            return f"list of {_format_type(item_schema, links)}"
        case {"patternProperties": value_schemas}:
            return f"map of {_format_type(*value_schemas.values(), links)}"
    bounds = [
        f"{operator} {_format_number(schema[keyword])}"
        for keyword, operator in _BOUND_OPERATORS.items()
        if keyword in schema
    ]
    return ", ".join([schema["type"], *bounds])


def _format_default(field: FieldInfo, type_name: str) -> str:
    if field.is_required():
        return "required"
    # `exclude_unset` shows a nested model as `{}`; its own table has the defaults.
    value = TypeAdapter(Any).dump_python(field.default, mode="json", exclude_unset=True)
    if value is None:
        return "unset"
    if type_name == "duration":
        unit = next(
            unit
            for unit, size in reversed(SECONDS_PER_UNIT.items())
            if value % size == 0 or unit == "ms"
        )
        return f"`{value / SECONDS_PER_UNIT[unit]:g}{unit}`"
    if type(value) in (int, float):
        return _format_number(value)
    text = json.dumps(value)
    # YAML needs the quotes only around escapes.
    return f"`{text}`" if "\\" in text else f"`{text.replace('"', '')}`"


def _format_number(value: float) -> str:
    return f"{value} ({value // _MIB} MiB)" if value and value % _MIB == 0 else str(value)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(PAGE_PATH.read_text("utf-8")), "utf-8")
