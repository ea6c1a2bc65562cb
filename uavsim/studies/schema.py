"""The schema of a study file."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr

from uavsim.errors import InputError, add_error_context
from uavsim.io.documents import validate_document
from uavsim.io.input_files import AnchoredString, InputFile, attach_base_directory
from uavsim.results.study import PLOT_NAME_PATTERN
from uavsim.scenario import Scenario, list_example_files
from uavsim.scenario.config_model import ConfigModel, NonEmptyString, StrictFlag, define_key
from uavsim.scenario.document_kind import require_document_kind
from uavsim.scenario.loading import read_toml, resolve_config_path
from uavsim.studies.appearance import flatten_keys, parse_size, parse_style

type StudySource = str | PathLike[str] | Mapping[str, Any]
type MetricFunction = InputFile | Callable[..., Any]


def _validate_settings(table: object) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise InputError(f"must be a table of keys, not {table!r:.60}.")
    settings: dict[str, Any] = {}
    for key, value in flatten_keys(table):
        if key in settings:
            raise InputError("is set twice. Remove one.", key)
        settings[key] = value
    return settings


def _validate_value_lists(table: object) -> dict[str, list[Any]]:
    value_lists = _validate_settings(table)
    for key, values in value_lists.items():
        if hasattr(values, "tolist") or isinstance(values, range):
            value_lists[key] = values = list(values) if isinstance(values, range) else values.tolist()
        if not isinstance(values, list) or not values:
            raise InputError(f"must be a list of values, not {values!r:.60}. For a constant, use [set].", key)
    return value_lists


def _validate_seeds(value: object) -> int | tuple[int, ...]:
    if type(value) is int and value >= 1:
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    seeds = tuple(value) if isinstance(value, list | range) else ()
    if not seeds or not all(type(seed) is int and 0 <= seed < 2**63 for seed in seeds):
        raise InputError(f"must be a positive seed count, or a list of seeds such as [1, 2, 3], not {value!r:.60}.")
    if len(set(seeds)) < len(seeds):
        raise InputError(f"lists the seed {Counter(seeds).most_common(1)[0][0]} twice. Remove the duplicate.")
    return seeds


def _validate_scenario(value: object) -> Any:
    if isinstance(value, AnchoredString):
        path = value.base_directory / Path(value).expanduser()
        return path if path.is_file() else list_example_files().get(value, path)
    if isinstance(value, dict | Scenario):
        return value
    raise InputError(f"must be the path of a scenario file or an example name, not {value!r:.60}.")


def _validate_metrics(value: object) -> dict[str, MetricFunction | None]:
    """Return the function of each metric by its name, or None for a metric that is only named."""
    metrics: dict[str, MetricFunction | None] = {}
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str) and re.search(r"\.py(:|$)", item):
            file = InputFile.from_reference(item, is_code=True)
            add_metric(metrics, str(file.member_name), file)
        elif isinstance(item, str) and item:
            add_metric(metrics, item, None)
        elif callable(item) and getattr(item, "__name__", "").isidentifier():
            add_metric(metrics, item.__name__, item)
        else:
            raise InputError(f'must list names of metrics, "my_file.py:name" or named functions, not {item!r:.60}.')
    return metrics


def add_metric(metrics: dict[str, MetricFunction | None], name: str, function: MetricFunction | None) -> None:
    """Add `function` to `metrics`, or raise InputError if another function has the same `name`."""
    if function and metrics.get(name) not in (None, function):
        raise InputError(f'has two functions named "{name}". Rename one.')
    metrics[name] = function or metrics.get(name)


_STRING_TO_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_LABEL_TO_SETTINGS = BeforeValidator(lambda value: value if isinstance(value, dict) else {"variant": value})
ValuesByKey = Annotated[dict[str, Any], PlainValidator(_validate_settings)]
ValueListsByKey = Annotated[dict[str, list[Any]], PlainValidator(_validate_value_lists)]
NameTuple = Annotated[tuple[NonEmptyString, ...], _STRING_TO_LIST]
MetricsByName = Annotated[dict[str, Any], PlainValidator(_validate_metrics)]
PlotSize = Annotated[tuple[float, ...], PlainValidator(parse_size)]
Seeds = Annotated[int | tuple[int, ...], PlainValidator(_validate_seeds)]


class VariantConfig(ConfigModel):
    """One of the configurations that a study compares."""

    label: NonEmptyString | None = define_key(
        None, doc="The name in tables and plots. Default: the solver's or controller's"
    )
    solver: Any = define_key(None, doc="The solver. Default: the scenario's solver")
    controller: Any = define_key(None, doc="The controller. Default: the scenario's controller")
    options: ValuesByKey = define_key(
        {},
        doc="The solver's options, or the controller's if only that is set. They are added to the scenario's if both "
        "have the same solver, and replace them otherwise",
    )
    overrides: ValuesByKey = define_key({}, "set", doc="Other scenario keys to override")

    def check_consistency(self) -> None:
        if self.solver is None and self.controller is None:
            self.require_keys("label", required_by="a variant without a solver or a controller")


class PlotConfig(ConfigModel):
    """One plot. Each varying setting that is not in `x`, `series` or `panels` is added to `series`."""

    name: NonEmptyString | None = define_key(
        None, doc="The name of the plot's files, without a suffix. Default: its first metric"
    )
    title: str = define_key("", doc="The start of the caption, in the report and in the plot's .tex file")
    x: NonEmptyString | None = define_key(
        None,
        doc="The setting, label or `variant` on the horizontal axis. Quantities give lines, and anything else "
        "bars. Default: the setting with the most values",
    )
    y: MetricsByName = define_key(
        {}, doc="The metrics to plot, as in `metrics`, each in a row of panels. Default: the study's first"
    )
    series: NameTuple = define_key((), doc="The settings that distinguish lines or bars, with at most 24 combinations")
    panels: NameTuple = define_key((), doc="The settings that have a column of panels for each value, at most 12")
    where: ValuesByKey = define_key(
        {}, doc='The values to plot, by setting: `{ board = "small", variant = ["a", "b"] }`'
    )
    log_x: StrictFlag = define_key(False, doc="Use a logarithmic horizontal axis")
    log_y: StrictFlag = define_key(False, doc="Use a logarithmic vertical axis")
    paired: StrictFlag = define_key(False, doc="Plot the differences from the baseline")
    size: PlotSize = define_key((), doc="The size of this plot, in place of the study's `size`")

    def check_consistency(self) -> None:
        if self.name is not None and not PLOT_NAME_PATTERN.fullmatch(self.name):
            reason = f"must be a file name of at most 120 letters, digits, _, . and -, not {self.name!r:.60}."
            raise InputError(f"{reason} Use `title` for other text.", "name")
        if self.paired and self.log_y:
            raise InputError("cannot show paired differences, which may be negative. Remove it.", "log_y")


class StudyConfig(ConfigModel):
    """A scenario, the settings to run it with, and the tables and plots of the results."""

    scenario: Annotated[Any, PlainValidator(_validate_scenario)] = define_key(
        doc="A scenario's path, relative to the study file, or an example's name"
    )
    title: str = define_key("", doc="The report's heading. Default: the file name")
    seeds: Seeds = define_key(10, doc="The number of consecutive seeds from the scenario's seed, or a list of seeds")
    overrides: ValuesByKey = define_key(
        {}, "set", doc='Scenario keys to override in every run, dotted as for `--set`. `""` removes a key'
    )
    solvers: Annotated[tuple[Any, ...], _STRING_TO_LIST] = define_key(
        (), doc="Variants that only name a solver. With `controllers`, they are an axis of the grid"
    )
    controllers: Annotated[tuple[Any, ...], _STRING_TO_LIST] = define_key(
        (), doc="Variants that only name a controller"
    )
    variants: tuple[VariantConfig, ...] = define_key((), doc="The configurations to compare")
    grid: ValueListsByKey = define_key({}, doc="Lists of values by scenario key, whose Cartesian product is run")
    together: tuple[ValueListsByKey, ...] = define_key(
        (),
        doc="Tables of equal-length lists, each zipped into one axis. `labels.NAME` adds a descriptive column, "
        "which printed tables show instead of the keys if its values are unique",
    )
    baseline: Annotated[ValuesByKey, _LABEL_TO_SETTINGS] = Field(
        default_factory=dict,
        description="The reference for paired differences: a variant's label, or settings "
        'such as `{ "uavs.0.memory" = "1 GB" }`. Default: the first variant',
    )
    metrics: MetricsByName = define_key(
        {},
        doc="The metrics of the printed tables: entries of a run's summary, such as "
        "`by_model.vgg16.mean_latency_s`, or your own functions, as `my_file.py:name`. Default: the mission's",
    )
    names: ValuesByKey = define_key({}, doc="The display names of settings and metrics")
    units: ValuesByKey = define_key(
        {}, doc='The unit of a metric in printed tables and plots: `{ mean_latency_s = "ms" }`. Default: by magnitude'
    )
    better: ValuesByKey = define_key(
        {}, doc="Whether `lower` or `higher` values of a metric are better, or `neither`. Default: by its name"
    )
    size: PlotSize = define_key(
        (),
        doc='The width of the plots, or `[width, height]`, in `in`, `cm`, `mm` or `pt`. A width may be `"column"` or '
        '`"page"`. Default: a column, or the page if the panels need it',
    )
    style: Annotated[dict[str, Any], PlainValidator(parse_style)] = define_key(
        {},
        doc="A matplotlib style's name, a .mplstyle file, a table of rcParams, or a list of those. It is applied "
        "over uavsim's style",
    )
    figures: tuple[PlotConfig, ...] = define_key((), doc="The plots. Default: one of the first metric")

    _source_name: str = PrivateAttr("study")

    def collect_metrics(self) -> dict[str, MetricFunction | None]:
        """Return the metrics of the tables and of all plots, by name. The user's own metrics have a function."""
        metrics = dict(self.metrics)
        for index, plot in enumerate(self.figures):
            with add_error_context(f"figures.{index}.y"):
                for name, function in plot.y.items():
                    add_metric(metrics, name, function)
        return metrics

    @property
    def source_name(self) -> str:
        """The study's file name, for error messages."""
        return self._source_name


def load_study(source: StudySource, seeds: object = None) -> StudyConfig:
    """Read a study and validate its keys; `plan_study` validates its grid. `seeds` overrides the study's seeds."""
    require_document_kind(source, "study")
    if isinstance(source, Mapping):
        source_name, document = "study", attach_base_directory(dict(source), Path.cwd())
    else:
        source_name, document = str(source), read_toml(resolve_config_path(source))
    if seeds is not None:
        document["seeds"] = attach_base_directory(seeds, Path())
    with add_error_context(file=source_name):
        study = validate_document(StudyConfig, document)
    study._source_name = source_name
    return study
