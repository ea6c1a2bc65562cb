"""The trainer protocol, and construction of the trainer that a recipe names."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from uavsim.errors import InputError, add_error_context, combine_errors, format_suggestion, require_extra
from uavsim.io.documents import validate_document
from uavsim.io.plugins import find_entry_points, load_plugin
from uavsim.training.problems import Problems
from uavsim.training.recipe import Recipe
from uavsim.training.runs import Runs


class Trainer(Protocol):
    """A class in the `uavsim.trainers` entry points, constructed as `Trainer(options, seed, steps)`.

    Its attribute `Options` is the pydantic model of the recipe's `options`. A trainer with a `problems` parameter
    receives the recipe's Problems, and must define `solver()`, which returns the current policy as a solver for
    evaluation. Other trainers may define `evaluate(directory)`, which writes tables after training and returns
    metrics for the summary, and `draw(directory)`, which plots those tables. A `runs` parameter receives the recipe's
    Runs; a trainer that also takes `problems` receives them only if the recipe has a `[[runs]]` entry.
    """

    def advance(self, until_step: int, seed: int) -> dict[str, float]:
        """Train one round with all randomness derived from `seed`. Return a row of curve.csv: `step`, then metrics."""

    def state(self) -> dict[str, NDArray[Any]]:
        """Return all arrays on which the next round depends."""

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Continue from the arrays that `state` returned."""

    def write(self, directory: Path, recipe_text: str, /) -> None:
        """Save the trained model in `directory`, with `recipe_text` as metadata."""


def build_trainer(recipe: Recipe) -> tuple[Trainer, dict[str, Any], Problems | None]:
    """Return the trainer of `recipe`, its options with defaults filled in, and its problems if it takes any."""
    kind, entry_points = recipe.kind, find_entry_points("uavsim.trainers")
    if kind not in entry_points:
        raise InputError(f'there is no trainer "{kind}". {format_suggestion(kind, entry_points)}', "kind")
    with add_error_context("kind"), require_extra("torch", kind):
        import safetensors  # noqa: F401 (required for the checkpoints of every trainer)

        trainer_class = load_plugin("uavsim.trainers", kind, extra="torch")
    parameters = inspect.signature(trainer_class).parameters
    takes_problems, takes_runs = "problems" in parameters, "runs" in parameters
    if (takes_problems or takes_runs) and not recipe.scenario:
        raise InputError("is missing. Add it.", "scenario")
    is_used_by_key = {"scenario": takes_problems or takes_runs, "problems": takes_problems, "runs": takes_runs}
    for key, is_used in is_used_by_key.items():
        if getattr(recipe, key) and not is_used:
            raise InputError(f'has no effect with kind = "{kind}". Remove it.', key)
    with add_error_context("options"):
        option_names = [field.alias or name for name, field in trainer_class.Options.model_fields.items()]
        if unknown_names := [name for name in recipe.options if name not in option_names]:
            raise combine_errors(
                InputError(f"is not an option of {kind}. {format_suggestion(name, option_names)}", name)
                for name in unknown_names
            )
        options = validate_document(trainer_class.Options, recipe.options)
    sources: dict[str, Any] = {}
    if scenario := recipe.scenario_source:
        if takes_problems:
            sources["problems"] = Problems(scenario, *recipe.problems)
        if recipe.runs or not takes_problems:
            sources["runs"] = Runs(scenario, *recipe.runs)
    trainer = trainer_class(options, recipe.seed, recipe.steps, **sources)
    return trainer, options.model_dump(by_alias=True), sources.get("problems")
