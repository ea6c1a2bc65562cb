"""Execution of a recipe: training rounds with checkpoints, then the evaluation."""

import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from uavsim.errors import InputError, add_error_context
from uavsim.problems import load_solver
from uavsim.reporting.manifest import INPUT_PREFIX
from uavsim.reporting.output_directory import MARKER_FILE_NAMES, OutputDirectory
from uavsim.results import FORMAT_VERSION, ProgressCallback, ResultTable, write_csv
from uavsim.results.columns import to_json_value
from uavsim.training.checkpoint import CHECKPOINT_FILE_NAME, Checkpoint, read_checkpoint, write_checkpoint
from uavsim.training.evaluation import evaluate_policy, sample_held_out_problems, summarise_evaluation
from uavsim.training.recipe import RECIPE_FILE_NAME, Recipe, RecipeSource, get_source_name, load_recipe
from uavsim.training.trainers import build_trainer
lazy from uavsim.training.plots import plot_training_curve, write_training_plot

_TRAINING_PROGRESS_FRACTION = 0.8  # the reported progress at which training ends and evaluation starts


@dataclass(frozen=True)
class TrainingResult:
    """The contents of `training.json` and `curve.csv`. `directory` is None if the files were not saved."""

    summary: dict[str, Any]
    curve: ResultTable = field(repr=False)
    directory: Path | None = None


def check_recipe(recipe: RecipeSource, *, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Validate `recipe` with its trainer, options and scenario, without training. Raise InputError if it is invalid."""
    return _TrainingRun(recipe, overrides).recipe


def train(
    recipe: RecipeSource,
    *,
    overrides: Mapping[str, Any] | None = None,
    out: str | PathLike[str] | None = None,
    plots: bool = True,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> TrainingResult:
    """Run `recipe`, which is a path, the name of a bundled recipe, or a dictionary.

    Files are kept only if `out` names a directory. A checkpoint of the same recipe in `out` is resumed. Otherwise
    `out` must be empty, unless `force` is set, which always restarts the training.
    """
    run, progress = _TrainingRun(recipe, overrides), progress or (lambda fraction: None)
    with tempfile.TemporaryDirectory(prefix="uavsim-") if out is None else nullcontext(out) as directory_name:
        directory = Path(directory_name)
        output = OutputDirectory(directory, "training")
        is_resumed = not force and (directory / CHECKPOINT_FILE_NAME).is_file()
        if is_resumed:
            run.load_checkpoint(directory)
        else:  # only the same recipe is certain to write the same files as those that a manifest omits
            output.manifest = output.manifest._replace(is_complete=True)
        output.prepare_for_writing({**run.files, CHECKPOINT_FILE_NAME: None}, force=force or is_resumed)
        run.train_rounds(output, progress)
        summary = run.evaluate_and_save(output, progress)
        if plots and out is not None:
            run.save_plots(output)
    return TrainingResult(summary, _build_table(run.learning_curve), None if out is None else directory)


class _TrainingRun:
    def __init__(self, source: RecipeSource, overrides: Mapping[str, Any] | None) -> None:
        recipe = load_recipe(source, overrides)
        with add_error_context(file=get_source_name(source)):
            self._trainer, options, self._problems = build_trainer(recipe)
            self._reference_spec = None
            if self._problems and (evaluation := recipe.evaluation).problems:
                try:
                    self._reference_spec = load_solver(evaluation.reference, evaluation.options, key="reference")
                except InputError as error:
                    raise InputError(error.reason, f"evaluation.{error.key}") from None
        self.recipe = recipe.model_copy(update={"options": options})
        self.files, self._fingerprint = self.recipe.bundle_files(), self.recipe.compute_fingerprint()
        self._unwritten_files = self.files
        self.learning_curve: list[dict[str, float]] = []

    def load_checkpoint(self, directory: Path) -> None:
        fingerprint, self.learning_curve, trainer_state = read_checkpoint(directory)
        if fingerprint != self._fingerprint:
            hint = "Resume it with its recipe.toml, choose another --out, or add --force to replace it."
            raise InputError(f"contains a checkpoint of another recipe. {hint}", file=directory)
        self._trainer.restore(trainer_state)

    def train_rounds(self, output: OutputDirectory, progress: ProgressCallback) -> None:
        recipe = self.recipe
        row = self.learning_curve[-1] if self.learning_curve else {"step": 0, "cpu_s": 0.0, "wall_s": 0.0}
        cpu_start_s, wall_start_s = time.process_time() - row["cpu_s"], time.perf_counter() - row["wall_s"]
        for round_number in range(1, recipe.rounds + 1):
            if (until_step := recipe.steps * round_number // recipe.rounds) > row["step"]:
                seed = int(np.random.SeedSequence([recipe.seed, round_number]).generate_state(1)[0])
                row = self._trainer.advance(until_step, seed)
                row |= {"cpu_s": time.process_time() - cpu_start_s, "wall_s": time.perf_counter() - wall_start_s}
                self.learning_curve.append(row)
                with output.replace_result() as staging_directory:
                    self._write_round_files(staging_directory)
            progress(_TRAINING_PROGRESS_FRACTION * round_number / recipe.rounds)

    def _write_round_files(self, directory: Path) -> None:
        for name, content in self._unwritten_files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        self._unwritten_files = {RECIPE_FILE_NAME: self.files[RECIPE_FILE_NAME]}  # each replacement keeps the inputs
        write_csv(directory / "curve.csv", _build_table(self.learning_curve))
        self._trainer.write(directory, self.files[RECIPE_FILE_NAME].decode())
        write_checkpoint(directory, Checkpoint(self._fingerprint, self.learning_curve, self._trainer.state()))

    def evaluate_and_save(self, output: OutputDirectory, progress: ProgressCallback) -> dict[str, Any]:
        trainer: Any = self._trainer  # `solver` and `evaluate` are optional methods
        summary: dict[str, Any] = {"format_version": FORMAT_VERSION, "uavsim": metadata.version("uavsim")}
        summary |= {"kind": self.recipe.kind, "seed": self.recipe.seed} | self.learning_curve[-1]
        rows = []
        if self._problems and self._reference_spec:
            reference_solver = self._reference_spec.build_solver(np.random.default_rng(0))
            for problem in sample_held_out_problems(self._problems, self.recipe.evaluation.problems):
                rows.append(evaluate_policy(problem, trainer.solver(), reference_solver))
                evaluation_progress = (1 - _TRAINING_PROGRESS_FRACTION) * len(rows) / self.recipe.evaluation.problems
                progress(_TRAINING_PROGRESS_FRACTION + evaluation_progress)
            summary["evaluation"] = {"reference": self._reference_spec.name} | summarise_evaluation(_build_table(rows))
        with output.replace_result() as staging_directory:
            self._write_round_files(staging_directory)  # an interrupt may have left the last round partly written
            if rows:
                write_csv(staging_directory / "evaluation.csv", _build_table(rows))
            elif hasattr(trainer, "evaluate"):
                summary["evaluation"] = trainer.evaluate(staging_directory)
            summary |= to_json_value(summary)
            summary_text = json.dumps(summary, indent=2) + "\n"
            (staging_directory / MARKER_FILE_NAMES["training"]).write_text(summary_text, encoding="utf-8")
        return summary

    def save_plots(self, output: OutputDirectory) -> None:
        with output.add_plots() as staging_directory:
            for name in output.manifest.file_names:  # the plot functions read and write in one directory
                if not name.startswith(INPUT_PREFIX):
                    (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
                    (output.path / name).copy(staging_directory / name)
            write_training_plot(plot_training_curve, staging_directory, "learning_curve")
            if hasattr(self._trainer, "draw"):
                self._trainer.draw(staging_directory)


def _build_table(rows: Sequence[Mapping[str, float]]) -> ResultTable:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
