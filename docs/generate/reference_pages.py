"""The reference pages of keys and solvers."""

import inspect
import json
import re
from importlib import metadata
from pathlib import Path

from key_metadata import UNION_CLASS, format_default, format_description, walk_tables

from uavsim.problems.registry import PROBLEM_KINDS, load_installed_solvers
from uavsim.studies import StudyConfig
from uavsim.training import Recipe
from uavsim.training.sensing.options import SensingTrainerConfig

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"
GENERATED_MARKER = "<!-- `python docs/generate` writes this page. -->"
SOLVER_HEADINGS_BY_KIND = {
    "placement": "Placement",
    "deployment": "Deployment",
    "redistribution": "Redistribution",
    "control": "Flight controllers",
    "formation": "The optimal formation",
}


def format_default_cell(default, is_required):
    return "required" if is_required else "" if default is None else f"`{json.dumps(default)}`"


def build_rows(config_class, omitted_names):
    for name, field in sorted(config_class.model_fields.items(), key=lambda item: item[0] == "flops_per_mac"):
        if field.description and name not in omitted_names:
            default_cell = format_default_cell(format_default(name, field), field.is_required())
            source = (field.json_schema_extra or {}).get("source", "")
            yield f"`{field.alias or name}`", default_cell, source, format_description(field)


def format_table(titles, rows):
    """Return the lines of a Markdown table, without its empty columns."""
    columns = [column for column in zip(titles, *rows, strict=True) if any(column[1:])]
    header, *body = [f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True)] or [""]
    return ["", header, "|---" * len(columns) + "|", *body] if body else []


def render_table(config_class, omitted_names=()):
    return format_table(("Key", "Default", "Source", "Meaning"), build_rows(config_class, omitted_names))


def render_tables(config_class, prefix="", heading="Top level"):
    for table_heading, table_class in walk_tables(config_class, prefix, heading):
        yield from ("", f"## {table_heading}", "", table_class.__doc__, *render_table(table_class))


def render_scenario_keys():
    yield "# Scenario keys\n"
    yield "Defaults are shown as you would write them. The papers that they come from are in"
    yield "[Validation](../explanation/validation.md). *Our choice* is a neutral value where those give none."
    yield from render_tables(UNION_CLASS)


def render_study_keys():
    yield "# Study keys"
    yield from render_tables(StudyConfig)


def render_recipe_keys():
    yield "# Recipe keys"
    yield from render_tables(Recipe)
    yield from render_tables(SensingTrainerConfig, "options.", "`[options]` of all sensing networks")
    for entry_point in sorted(metadata.distribution("uavsim").entry_points.select(group="uavsim.trainers"), key=str):
        trainer_class = entry_point.load()
        is_sensing = issubclass(trainer_class.Options, SensingTrainerConfig)
        yield from ("", f"## `[options]` of `{entry_point.name}`", "", inspect.getdoc(trainer_class))
        yield from render_table(trainer_class.Options, SensingTrainerConfig.model_fields if is_sensing else ())


def render_solvers():
    yield "# Solvers\n"
    yield "Select a solver with `--solver`, and a controller with `--controller`. Their parameters are options, as in"
    yield "`--set placement.options.effort=4`, or `--option effort=4` for `uavsim solve`."
    for kind in sorted(PROBLEM_KINDS, key=list(SOLVER_HEADINGS_BY_KIND).index):
        yield f"\n## {SOLVER_HEADINGS_BY_KIND[kind]}"
        for name, solver in load_installed_solvers(kind).items():
            yield f"\n### `{name}`\n\n{inspect.getdoc(solver).partition('\n\nArgs:')[0]}"
            yield from render_options(solver)


def render_options(solver):
    """Return the lines of a table of the options of `solver`, with the descriptions under `Args:` in its docstring."""
    arguments_text = inspect.getdoc(solver).partition("\n\nArgs:")[2]
    descriptions = dict(re.findall(r"^    (\w+): (.*)", re.sub(r"\n {8}", " ", arguments_text), re.MULTILINE))
    rows = [
        (f"`{name}`", format_default_cell(item.default, item.default is item.empty), descriptions.get(name, ""))
        for name, item in inspect.signature(solver).parameters.items()
        if name not in ("problem", "observation", "rng")
    ]
    return format_table(("Option", "Default", "Meaning"), rows)


def render_pages():
    """Return the text of each generated page, by its path."""
    renderers = {
        "keys": render_scenario_keys,
        "study-keys": render_study_keys,
        "recipe-keys": render_recipe_keys,
        "solvers": render_solvers,
    }
    return {
        REFERENCE_DIRECTORY / f"{name}.md": "\n".join([*render(), "", GENERATED_MARKER, ""])
        for name, render in renderers.items()
    }
