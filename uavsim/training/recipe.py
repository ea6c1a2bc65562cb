"""The schema and the loader of recipes, the configuration files of a training run."""

import hashlib
import json
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PrivateAttr

from uavsim.errors import InputError, add_error_context
from uavsim.io.documents import validate_document
from uavsim.io.input_files import AnchoredString, attach_base_directory
from uavsim.missions.inference.config import InferenceScenario
from uavsim.scenario import Scenario, ScenarioSource, build_bundle, list_example_files, load_scenario
from uavsim.scenario.config_model import CASE_INSENSITIVE, ConfigModel, Count, NonEmptyString, PositiveCount, define_key
from uavsim.scenario.loading import read_toml, resolve_config_path
from uavsim.scenario.migration import FORMAT_VERSION, is_stored_version_1, migrate_version_1
from uavsim.scenario.overrides import apply_override
from uavsim.training.problems import ProblemDistribution
from uavsim.training.runs import ScenarioDistribution

RECIPE_FILE_NAME = "recipe.toml"
type RecipeSource = str | PathLike[str] | Mapping[str, Any]


class PolicyEvaluationConfig(ConfigModel):
    """The `[evaluation]` table, which configures the evaluation of a trained placement policy."""

    problems: Annotated[Count, Field(le=100_000)] = define_key(
        100, doc="Number of held-out problems. 0 skips the evaluation"
    )
    reference: NonEmptyString = define_key("ilp", doc="The solver against which gaps are measured")
    options: dict[str, Any] = define_key(
        {}, doc="Options of the reference solver. In overload, set `time_limit_s`: a proof can take minutes"
    )


class Recipe(ConfigModel):
    """All settings of a training run. `scenario` and the keys after it apply only to policies."""

    kind: Annotated[NonEmptyString, CASE_INSENSITIVE] = define_key(doc="Name of the trainer")
    seed: Annotated[Count, Field(lt=2**32)] = define_key(0, doc="Seed of all random streams")
    steps: Annotated[PositiveCount, Field(le=10**12)] = define_key(doc="Number of batches or, for a policy, of actions")
    rounds: Annotated[PositiveCount, Field(le=10_000)] = define_key(20, doc="Number of checkpoints and curve rows")
    options: dict[str, Any] = define_key({}, doc="Options of the trainer")
    scenario: InferenceScenario | None = define_key(None, doc="The scenario to vary: a path, a name or a table")
    problems: tuple[ProblemDistribution, ...] = define_key((), doc="The problem distributions to sample from")
    runs: tuple[ScenarioDistribution, ...] = define_key((), doc="The distributions of simulations to train in")
    evaluation: PolicyEvaluationConfig = Field(default_factory=PolicyEvaluationConfig)

    _version_1_scenario: dict[str, Any] | None = PrivateAttr(None)  # the keys of `scenario` before its migration

    @property
    def scenario_source(self) -> ScenarioSource | None:
        """The scenario to which `vary` applies. One of format version 1 is migrated after each variation."""
        return self._version_1_scenario | {"format_version": 1} if self._version_1_scenario else self.scenario

    def get_ignored_keys(self) -> Mapping[str, str]:
        return {} if self.scenario else dict.fromkeys(("problems", "runs", "evaluation"), "no `scenario`")

    def to_document(self) -> dict[str, Any]:
        """Return the TOML document. It omits the scenario's defaults, which could conflict with `vary`."""
        document = self.model_dump(exclude=None if self.runs else {"runs"})  # as in stored checkpoints' fingerprints
        if not self.scenario:
            return document
        scenario = {"format_version": FORMAT_VERSION} | self.scenario.model_dump(exclude_unset=True)
        if self._version_1_scenario:  # a checkpoint of that version has the fingerprint of these keys
            scenario = _select_keys(scenario, self._version_1_scenario)
        return document | {"scenario": scenario}

    def bundle_files(self) -> dict[str, bytes]:
        """Return the contents by file name: `recipe.toml`, and its input files under `inputs/`."""
        files = build_bundle(self)
        return {RECIPE_FILE_NAME: files.pop("scenario.toml")} | files

    def compute_fingerprint(self) -> str:
        """Return a hash of all settings and input files that affect the trained weights."""
        files = self.bundle_files()
        document = tomllib.loads(files.pop(RECIPE_FILE_NAME).decode()) | {"evaluation": None}
        return hashlib.sha256(json.dumps(document, sort_keys=True).encode() + b"".join(files.values())).hexdigest()


def is_recipe(document: Mapping[str, Any]) -> bool:
    """Return whether `document` is a recipe, as opposed to a scenario or a study."""
    return "kind" in document


def load_recipe(source: RecipeSource, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read `source` and apply `overrides` by dotted key. `scenario.*` keys also apply to a referenced scenario file."""
    if isinstance(source, Mapping):
        document = attach_base_directory(dict(source), Path.cwd())
    else:
        document = read_toml(resolve_config_path(source))
    overrides = {key: attach_base_directory(value, Path.cwd()) for key, value in (overrides or {}).items()}
    with add_error_context(file=get_source_name(source)):
        if not is_recipe(document | overrides):
            raise InputError('is missing, so this is not a recipe. Start from a recipe such as "train_ppo".', "kind")
        if "scenario" in overrides:
            apply_override(document, "scenario", overrides.pop("scenario"))
        if "scenario" in document:
            with add_error_context("scenario"):
                document["scenario"] = _resolve_scenario_document(document["scenario"])
        is_stored = _is_stored_version_1(document)
        for key, value in overrides.items():
            apply_override(document, key, value)
        scenario, original_scenario = document.get("scenario"), None
        if isinstance(scenario, dict) and (is_stored or scenario.get("format_version") == 1):
            original_scenario = attach_base_directory(scenario, Path.cwd())  # a deep copy
            migrate_version_1(scenario, InferenceScenario.mission)
        recipe = validate_document(Recipe, document)
        recipe._version_1_scenario = original_scenario
        return recipe


def _is_stored_version_1(document: dict[str, Any]) -> bool:
    """Return whether format version 1 wrote `document`, or its scenario. It stored every key but the scenario's."""
    scenario, evaluation = document.get("scenario"), document.get("evaluation")
    if not isinstance(scenario, dict) or "format_version" in scenario:
        return False
    has_every_key = isinstance(evaluation, dict) and evaluation.keys() == PolicyEvaluationConfig.model_fields.keys()
    return is_stored_version_1(scenario) or (has_every_key and document.keys() == Recipe.model_fields.keys() - {"runs"})


def _select_keys(table: dict[str, Any], original_table: dict[str, Any]) -> dict[str, Any]:
    """Return `table` with only the keys of `original_table`, and its values of the keys that a migration rewrites."""
    selected_table = {key: value for key, value in table.items() if key in original_table}
    for key, value in selected_table.items():
        if key in ("format_version", "decide"):
            selected_table[key] = original_table[key]
        elif isinstance(value, dict) and isinstance(original_table[key], dict):
            selected_table[key] = _select_keys(value, original_table[key])
    return selected_table


def get_source_name(source: RecipeSource) -> str:
    return "recipe" if isinstance(source, Mapping) else str(source)


def _resolve_scenario_document(value: object) -> object:
    if isinstance(value, Scenario):
        return attach_base_directory(value.model_dump(exclude_unset=True), Path.cwd())
    if not isinstance(value, AnchoredString):
        return value
    path = value.base_directory / Path(value).expanduser()
    source = str(value) if value in list_example_files() and not path.is_file() else path
    load_scenario(source)  # reports errors in the scenario under the scenario's file name
    return read_toml(resolve_config_path(source))
