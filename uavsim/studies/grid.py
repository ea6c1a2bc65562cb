"""The parameter grid of a study: every combination of settings, each with its scenario overrides."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.io.input_files import is_code_reference
from uavsim.problems.registry import get_problem_kind
from uavsim.results.study import SettingValue
from uavsim.scenario.control import CONTROLLER_KEY
from uavsim.scenario.limits import check_limit
from uavsim.scenario.loading import get_solver_key, has_control_loop
from uavsim.studies.schema import StudyConfig, VariantConfig

MAX_GRID_POINT_COUNT = 20_000
LABEL_PREFIX = "labels."


class GridLevel(NamedTuple):
    """One value of an axis, or one grid point: its table cells by column, and its scenario overrides."""

    settings: dict[str, SettingValue]
    overrides: dict[str, Any]

    def __str__(self) -> str:
        return ", ".join(f"{column} = {value}" for column, value in self.settings.items())


def to_setting_value(value: Any) -> SettingValue:
    """Convert the value of a scenario key to a table cell."""
    if value is None or (isinstance(value, str) and not value):
        return "unset"
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, int | float):
        return value
    return str(getattr(value, "__name__", type(value).__name__) if callable(value) else value)


def resolve_setting_value(points: Sequence[Mapping[str, SettingValue]], column: str, value: Any) -> SettingValue:
    """Return the cell of `column` in `points` that equals `value`, which comes from `baseline` or a plot's `where`."""
    if not (cells := list(dict.fromkeys(point[column] for point in points if column in point))):
        columns = dict.fromkeys(name for point in points for name in point)
        raise InputError(f'the study does not vary "{column}". {format_suggestion(column, columns)}')
    expected_cell = to_setting_value(value)
    for cell in cells:
        if cell in (expected_cell, str(expected_cell)):  # a saved study has strings
            return cell
    suggestion = format_suggestion(str(expected_cell), map(str, cells))
    raise InputError(f'no grid point has {column} = "{expected_cell}". {suggestion}')


@dataclass(frozen=True)
class ParameterGrid:
    """The Cartesian product of `axes`. The variants, if there are any, are the last axis."""

    fixed_overrides: dict[str, Any]
    axes: list[list[GridLevel]]

    @classmethod
    def from_study(cls, study: StudyConfig, overrides: Mapping[str, Any]) -> ParameterGrid:
        """Build the grid of `study`. `overrides` apply to every run, and take precedence over the study's `set`."""
        value_lists, fixed_overrides = dict(study.grid), study.overrides | dict(overrides)
        solver_key = get_solver_key(study.scenario, fixed_overrides)
        variants = _list_variants(study, value_lists, solver_key, has_control_loop(study.scenario, fixed_overrides))
        axis_lists = {f"grid.{key}": {key: values} for key, values in value_lists.items()}
        axis_lists |= {f"together.{index}": axis_values for index, axis_values in enumerate(study.together)}
        axes = {axis_key: _build_axis(axis_values, axis_key) for axis_key, axis_values in axis_lists.items()}
        if variants:
            axis_key = "variants" if study.variants else "controllers" if study.controllers else "solvers"
            axes[axis_key] = [_build_variant_level(variant, solver_key) for variant in variants]
            _check_levels_are_unique(axes[axis_key], axis_key)
        _check_keys_are_disjoint(axes, overrides)
        check_limit(MAX_GRID_POINT_COUNT, math.prod(map(len, axes.values())), "grid points", "grid", "Split the study.")
        return cls(fixed_overrides, list(axes.values()))

    @property
    def column_names(self) -> list[str]:
        return [column for axis in self.axes for column in axis[0].settings]

    @property
    def redundant_columns(self) -> list[str]:
        """The columns whose values are determined by the label columns of the same axis. Printed tables omit them."""
        columns = []
        for axis in self.axes:
            labels = [column for column in axis[0].settings if column.removeprefix("set.") not in axis[0].overrides]
            if labels and len({tuple(level.settings[label] for label in labels) for level in axis}) == len(axis):
                columns += [column for column in axis[0].settings if column not in labels]
        return columns

    def iterate_points(self) -> Iterator[GridLevel]:
        for levels in product(*self.axes):
            varied_overrides = {key: value for level in levels for key, value in level.overrides.items()}
            fixed_overrides = {key: value for key, value in self.fixed_overrides.items() if key not in varied_overrides}
            # A fixed key inside a varied table is applied after that table, which would otherwise overwrite it.
            varied_prefixes = tuple(f"{key}." for key in varied_overrides)
            nested_overrides = {
                key: fixed_overrides.pop(key) for key in list(fixed_overrides) if key.startswith(varied_prefixes)
            }
            overrides = fixed_overrides | varied_overrides | nested_overrides
            yield GridLevel(
                {column: value for level in levels for column, value in level.settings.items()},
                {key: None if isinstance(value, str) and not value else value for key, value in overrides.items()},
            )

    def find_baseline_indices(self, baseline: Mapping[str, SettingValue]) -> list[int]:
        """Return, for each point, the index of the point that has the `baseline` settings and is otherwise equal."""
        point_indices = [0]
        for axis in self.axes:
            required_settings = {column: value for column, value in baseline.items() if column in axis[0].settings}
            matches = [index for index, level in enumerate(axis) if required_settings.items() <= level.settings.items()]
            if required_settings and len(matches) != 1:
                columns = ", ".join(axis[0].settings)
                raise InputError(f"matches {len(matches)} entries of {columns}, which vary together. Select only one.")
            level_indices = matches * len(axis) if required_settings else matches
            point_indices = [prefix * len(axis) + index for prefix in point_indices for index in level_indices]
        return point_indices


def _list_variants(
    study: StudyConfig, value_lists: dict[str, list[Any]], solver_key: str, has_control: bool
) -> list[VariantConfig]:
    """Return the variants. Solvers and controllers that are not variants become axes, in `value_lists`."""
    solvers, grid_solvers = [*study.solvers], [*value_lists.pop("solver", []), *value_lists.pop(solver_key, [])]
    controllers, grid_controllers = [*study.controllers], value_lists.pop("controller", [])
    if has_control and not controllers and _are_controllers(solvers):
        solvers, controllers = [], solvers
    if not (solvers or controllers or study.variants):
        controllers, grid_controllers = grid_controllers, []
        solvers, grid_solvers = grid_solvers, []
    if controllers:
        solvers, grid_solvers = [], [*solvers, *grid_solvers]
    for key, references in ((solver_key, grid_solvers), (CONTROLLER_KEY, grid_controllers)):
        if references:
            value_lists[key] = [*value_lists.get(key, ()), *references]
    return [
        *(VariantConfig.model_construct(solver=solver) for solver in solvers),
        *(VariantConfig.model_construct(controller=controller) for controller in controllers),
        *study.variants,
    ]


def _are_controllers(references: list[Any]) -> bool:
    """Return whether one of `references` is a controller, and no other is a registered solver."""
    try:
        kinds = list(map(get_problem_kind, references))
    except InputError:  # the scenario reports it, unless it is the name of a mission's own solver
        return False
    other_references = (reference for reference, kind in zip(references, kinds, strict=True) if kind != "control")
    return "control" in kinds and all(
        not isinstance(other, str) or is_code_reference(other) for other in other_references
    )


def _build_axis(value_lists: Mapping[str, list[Any]], axis_key: str) -> list[GridLevel]:
    """Zip `value_lists` into the levels of one axis. Errors name `axis_key`."""
    with add_error_context(axis_key):
        if all(key.startswith(LABEL_PREFIX) for key in value_lists):
            raise InputError("has only labels. Labels must be in a [[together]] table with a scenario key.")
        if len({len(values) for values in value_lists.values()}) > 1:
            lengths = ", ".join(f"{key} has {len(values)}" for key, values in value_lists.items())
            raise InputError(f"requires lists of equal length, but {lengths}.")
    levels = []
    for values in zip(*value_lists.values(), strict=True):
        row = dict(zip(value_lists, values, strict=True))
        labels = {key.removeprefix(LABEL_PREFIX): value for key, value in row.items() if key.startswith(LABEL_PREFIX)}
        overrides = {key: value for key, value in row.items() if not key.startswith(LABEL_PREFIX)}
        if duplicate_names := labels.keys() & overrides.keys():
            raise InputError(f"has both a label and a key named {min(duplicate_names)}. Rename the label.", axis_key)
        # A column named `requests` would collide with the summary's request count.
        settings = labels | {"set.requests" if key == "requests" else key: value for key, value in overrides.items()}
        levels.append(GridLevel({column: to_setting_value(value) for column, value in settings.items()}, overrides))
    _check_levels_are_unique(levels, axis_key)
    return levels


def build_solver_overrides(solver_key: str, solver: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scenario overrides that set `options` and, unless it is None, `solver`."""
    overrides = {} if solver is None else {solver_key: solver}
    return overrides | {f"{solver_key.partition('.')[0]}.options.{name}": value for name, value in options.items()}


def _build_variant_level(variant: VariantConfig, solver_key: str) -> GridLevel:
    references = {CONTROLLER_KEY: variant.controller, solver_key: variant.solver}
    references = {key: reference for key, reference in references.items() if reference is not None}
    options_key = CONTROLLER_KEY if list(references) == [CONTROLLER_KEY] else solver_key
    overrides = references | build_solver_overrides(options_key, None, variant.options) | variant.overrides
    label = variant.label or ", ".join(str(to_setting_value(reference)) for reference in references.values())
    return GridLevel({"variant": label}, overrides)


def _check_levels_are_unique(levels: list[GridLevel], axis_key: str) -> None:
    seen_cells = set()
    for level in levels:
        if (cells := tuple(level.settings.values())) in seen_cells:
            hint = "Remove one, or give them different labels." if "variant" in level.settings else "Remove one."
            raise InputError(f"has {level} twice. {hint}", axis_key)
        seen_cells.add(cells)


def _check_keys_are_disjoint(axes: Mapping[str, list[GridLevel]], overrides: Mapping[str, Any]) -> None:
    """Raise InputError if two axes, or an axis and `overrides`, set the same key, so that one value is unused."""
    keys_by_source = {
        source: dict.fromkeys(key for level in axes[source] for key in level.overrides) for source in axes
    }
    for source, keys in keys_by_source.items():
        if "seed" in keys:
            raise InputError("sets the seed. List seeds under `seeds`, so that every grid point uses them.", source)
    keys_by_source["--set"] = dict.fromkeys(overrides)
    for source, other_source in combinations(keys_by_source, 2):
        for key, other_key in product(keys_by_source[source], keys_by_source[other_source]):
            contains_other = f"{other_key}.".startswith(f"{key}.")
            if contains_other or (other_source != "--set" and key.startswith(f"{other_key}.")):
                raise InputError(f"sets {key}, and {other_source} sets {other_key}. Set it only once.", source)
