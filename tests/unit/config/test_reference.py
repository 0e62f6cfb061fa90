"""docs/configuration.md is generated from the config fields, and is up to date."""

import pytest

from docs.generate_config_reference import CONFIG_MODELS, PAGE_PATH, render_page

REGENERATE_HINT = "run `.venv/bin/python docs/generate_config_reference.py`"


def test_every_config_field_has_a_description():
    undescribed_fields = [
        f"{model_name}.{field_name}"
        for model_name, model in CONFIG_MODELS.items()
        for field_name, field in model.model_fields.items()
        if not field.description
    ]
    assert not undescribed_fields, f"add Field(description=...), then {REGENERATE_HINT}"


def test_reference_matches_config_models():
    page = PAGE_PATH.read_text("utf-8")
    assert page == render_page(page), f"{PAGE_PATH.name} is stale: {REGENERATE_HINT}"


def test_rendering_restores_a_deleted_row_of_a_nested_model():
    page = render_page(PAGE_PATH.read_text("utf-8"))
    [row] = [line for line in page.splitlines(keepends=True) if line.startswith("| `always_keep`")]
    assert render_page(page.replace(row, "")) == page


def test_rendering_fails_when_a_model_has_no_block():
    page = PAGE_PATH.read_text("utf-8").replace("<!-- generated: PoolConfig -->", "")
    with pytest.raises(ValueError, match="PoolConfig"):
        render_page(page)
