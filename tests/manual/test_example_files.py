"""Every example scenario, study and recipe runs. The `shortened_api` fixture checks the result of each."""

import json
import tomllib
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from support import REPOSITORY_ROOT, invoke_cli

from uavsim.scenario import list_example_files
from uavsim.scenario.document_kind import detect_document_kind


def list_examples(kind):
    return [name for name in list_example_files() if detect_document_kind(name) == kind]


@pytest.mark.parametrize("name", list_examples("scenario"))
def test_scenario_runs_and_matches_json_schema(name, shortened_api):
    result = invoke_cli("run", name, "--out", "out")
    assert result.exit_code == 0, result.output
    for table_name in shortened_api.results[0].summary["tables"]:
        assert Path("out", f"{table_name}.csv").stat().st_size
    schema = json.loads((REPOSITORY_ROOT / "docs/scenario.schema.json").read_bytes())
    for path in (list_example_files()[name], Path("out/scenario.toml")):
        jsonschema.Draft7Validator(schema).validate(tomllib.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize("name", list_examples("study"))
def test_example_study_finishes_all_runs(name, shortened_api):
    result = invoke_cli("sweep", name, "--out", "out", "--no-plots")
    assert result.exit_code == 0, result.output
    runs = pd.read_csv("out/runs.csv")
    assert len(runs) > 1
    assert set(runs.status) == {"finished"}


@pytest.mark.parametrize("name", list_examples("recipe"))
def test_example_recipe_completes_training(name, shortened_api):
    result = invoke_cli("train", name, "--out", "out")
    assert result.exit_code == 0, result.output
    assert {"checkpoint.safetensors"} < {path.name for path in Path("out").glob("*.safetensors")}
