"""The key reference and the JSON Schema, which docs/generate writes."""

import json
import tomllib
from typing import Annotated

import jsonschema
import pytest
from json_schema import JSON_SCHEMA_PATH, render_json_schema
from key_metadata import find_config_classes, format_default, walk_tables
from pydantic import TypeAdapter
from reference_pages import render_pages
from support import CASES_DIRECTORY, make_line_scenario

from uavsim.scenario import load_scenario
from uavsim.scenario.missions import find_missions, get_scenario_class

SCHEMA = json.loads(JSON_SCHEMA_PATH.read_bytes())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
CONFIG_CLASSES = dict(walk_tables())


def test_generated_files_are_up_to_date():
    hint = "run python docs/generate"
    for path, expected in render_pages().items():
        assert path.read_text(encoding="utf-8") == expected, hint
    assert JSON_SCHEMA_PATH.read_text(encoding="utf-8") == render_json_schema(), hint


def test_reference_covers_the_config_classes_of_every_mission():
    expected = {
        name for mission in find_missions() for name in get_scenario_class(mission).model_json_schema()["$defs"]
    }
    expected -= {"Device", "PublishedTime"}  # a preset as a result directory stores it; users write its name
    expected -= {"LayerGeometry", "Tiling", "Sharding", "Step", "Window", "FeatureMap"}  # within one JSON string
    assert {config_class.__name__ for config_class in CONFIG_CLASSES.values()} == {"Scenario", *expected}


@pytest.mark.parametrize("heading", CONFIG_CLASSES)
def test_keys_are_documented_and_defaults_round_trip(heading):
    for name, field in CONFIG_CLASSES[heading].model_fields.items():
        assert field.description or any(find_config_classes(field.annotation)), name
        if (default := format_default(name, field)) is not None:
            assert field.json_schema_extra["source"], name
            adapter = TypeAdapter(Annotated[field.annotation, *field.metadata, None])
            expected = pytest.approx(field.default, rel=1e-9, abs=0) if type(field.default) is float else field.default
            assert adapter.validate_python(default) == expected, name


def test_json_schema_is_valid_and_its_tables_reject_unknown_keys():
    VALIDATOR.check_schema(SCHEMA)
    assert all(definition["additionalProperties"] is False for definition in SCHEMA["definitions"].values())


def test_json_schema_accepts_the_exact_cases():
    for path in CASES_DIRECTORY.glob("*.toml"):
        VALIDATOR.validate(tomllib.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    "tables",
    [
        {"epoch": 0.5, "drain": "2 min"},
        {"area": {"size": "1 km", "cells": 3}},
        {"area": {"size": [100, "1 km"], "cells": [3, 4]}},
        {"placement": {"compute_window": "none", "delay": 0.1, "options": {"effort": 2}}},
    ],
)
def test_json_schema_accepts_valid_scenario(tables):
    load_scenario(make_line_scenario(**tables))
    VALIDATOR.validate(make_line_scenario(**tables))


def test_json_schema_accepts_plugin_mission_table_but_no_unknown_scalar():
    document = {"duration": 1, "uavs": [{"count": 1}], "survey": {"period": "2 s"}}
    assert VALIDATOR.is_valid(document)
    assert not VALIDATOR.is_valid(document | {"sead": 1})


@pytest.mark.parametrize(
    ("tables", "expected_text"),
    [
        ({"duraton": 5}, "duraton"),
        ({"federatd": {}}, "federatd"),
        ({"radio": {"bandwith": "1 MHz"}}, "bandwith"),
        ({"radio": {"fading": {"kfactor": 3}}}, "kfactor"),
        ({"failures": {"events": [{"uav": 0, "at": 1, "untill": 2}]}}, "untill"),
        ({"models": {"net": {"pixel": 64}}}, "pixel"),
        ({"radio": {"medium": "sharde"}}, "sharde"),
        ({"requests": [{"model": "net"}]}, "source"),
        ({"epoch": True}, "True"),
    ],
)
def test_json_schema_rejects_invalid_scenario(tables, expected_text):
    assert any(expected_text in error.message for error in VALIDATOR.iter_errors(make_line_scenario(**tables)))
