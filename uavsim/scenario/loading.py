"""Load a Scenario from a path, an example name or a dictionary, and serialize it with its input files."""

import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import tomli_w

from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.io.documents import parse_toml
from uavsim.io.input_files import InputFile, attach_base_directory
from uavsim.io.text import read_text
from uavsim.scenario.config_model import ConfigModel, convert_array_to_list
from uavsim.scenario.control import CONTROLLER_KEY, ControlConfig
from uavsim.scenario.migration import is_stored_version_1, migrate_version_1
from uavsim.scenario.missions import select_scenario_class
from uavsim.scenario.overrides import apply_override
from uavsim.scenario.schema import Scenario
from uavsim.scenario.validation import validate_scenario

ScenarioSource = str | PathLike[str] | Mapping[str, Any] | Scenario


def list_example_files() -> dict[str, Path]:
    """Return the paths of the example files that are installed with uavsim, by name."""
    directory = Path(str(resources.files("uavsim_scenarios")))
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def resolve_config_path(source: str | PathLike[str]) -> Path:
    """Return `source` if it is a file, or else the path of the example of that name."""
    if (path := Path(source)).is_file():
        return path
    if str(source) in (examples := list_example_files()):
        return examples[str(source)]
    is_result = (path / "scenario.toml").is_file()
    hint = (
        f"For this result's scenario, use {path / 'scenario.toml'}."
        if is_result
        else format_suggestion(path.stem, examples)
    )
    raise InputError(f"is neither a file nor the name of a shipped scenario. {hint}", file=source)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`. Paths in the result are relative to the directory of `path`."""
    try:
        with add_error_context(file=path):
            return dict(attach_base_directory(parse_toml(read_text(path)), path.resolve().parent))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'is not valid TOML: {error}. Quote values that have a unit: "20 MHz".', file=path) from None


def load_scenario(
    source: ScenarioSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    solver: str | Callable[..., Any] | None = None,
    controller: str | Callable[..., Any] | None = None,
    seed: int | None = None,
) -> Scenario:
    """Read and validate a scenario. `overrides` maps dotted keys to values, and None removes a key.

    Selecting another solver or controller discards its `options` in `source`. Paths in `overrides` are relative to
    the working directory.
    """
    source_name, document = _read_document(source)
    overrides = dict(overrides or {})
    argument_overrides = {"seed": seed, get_solver_key(document, overrides): solver, CONTROLLER_KEY: controller}
    overrides |= {key: value for key, value in argument_overrides.items() if value is not None}
    with add_error_context(file=source_name):
        if is_stored_version_1(document):
            document["format_version"] = 1
        original_class = select_scenario_class(document)
        _drop_replaced_options(document, overrides, original_class.get_solver_key(), original_class.get_config_class())
        _drop_replaced_options(document, overrides, CONTROLLER_KEY, ControlConfig)
        for key, value in overrides.items():
            apply_override(document, key, attach_base_directory(value, Path.cwd()))
        scenario_class = select_scenario_class(document)
        if type(version := document.get("format_version")) is int and version == 1:
            migrate_version_1(document, scenario_class.mission)
        return validate_scenario(document, scenario_class, source_name)


def _read_document(source: ScenarioSource) -> tuple[str, dict[str, Any]]:
    """Return the name of `source` for error messages, and a mutable copy of its keys."""
    if isinstance(source, Scenario):
        document = source.model_dump(exclude_unset=True) | {"format_version": source.format_version}
        return source.source_name, attach_base_directory(document, Path.cwd())
    if isinstance(source, Mapping):
        return "scenario", attach_base_directory(dict(source), Path.cwd())
    return str(source), read_toml(resolve_config_path(source))


def get_solver_key(source: ScenarioSource, overrides: Mapping[str, Any]) -> str:
    """Return the dotted key that --solver sets in `source` after `overrides`, without validating either."""
    parent_tables = {key.partition(".")[0]: True for key in overrides if "." in key and overrides[key] is not None}
    return select_scenario_class(_read_document(source)[1] | parent_tables | dict(overrides)).get_solver_key()


def has_control_loop(source: ScenarioSource, overrides: Mapping[str, Any]) -> bool:
    """Return whether `source` runs a controller after `overrides`, without validating either."""
    document = _read_document(source)[1]
    with suppress(InputError):
        for key, value in overrides.items():
            apply_override(document, key, attach_base_directory(value, Path.cwd()))
    mobility = document.get("mobility")
    mobility_model = mobility.get("model") if isinstance(mobility, dict) else None
    return document.get("control") is not None or str(mobility_model).lower() == "controlled"


def _drop_replaced_options(
    document: dict[str, Any], overrides: Mapping[str, Any], dotted_key: str, config_class: type[ConfigModel]
) -> None:
    """Remove the `options` beside `dotted_key` if `overrides` select another solver or controller with that key."""
    table_name, _, key = dotted_key.partition(".")
    if isinstance(table := document.get(table_name), dict) and (field := config_class.model_fields.get(key)):
        configured_reference = table.get(key, field.default)
        if overrides.get(dotted_key, configured_reference) != configured_reference:
            table.pop("options", None)


class DocumentSource(Protocol):
    def to_document(self) -> dict[str, Any]: ...


def build_bundle(config: DocumentSource) -> dict[str, bytes]:
    """Return `config` as relocatable files by name: `scenario.toml`, and its input files under `inputs/`."""
    names_by_path: dict[Path, str] = {}

    def convert_to_toml(value: Any) -> Any:
        value = convert_array_to_list(value)
        if isinstance(value, dict):
            return {key: convert_to_toml(item) for key, item in value.items() if item is not None}
        if isinstance(value, list | tuple):
            return [convert_to_toml(item) for item in value]
        if isinstance(value, Path):
            value = InputFile(value)
        if isinstance(value, InputFile):
            if (name := f"inputs/{value.path.name}") in names_by_path.values():
                name = f"inputs/{len(names_by_path)}/{value.path.name}"
            return names_by_path.setdefault(value.path, name) + (f":{value.member_name}" if value.member_name else "")
        if isinstance(value, str | int | float):
            return value
        return getattr(value, "__name__", repr(value))  # an object passed from Python has no file to copy

    text = tomli_w.dumps(convert_to_toml(config.to_document()))
    return {"scenario.toml": text.encode()} | {name: path.read_bytes() for path, name in names_by_path.items()}
