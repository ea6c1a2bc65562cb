"""The manifest of a result directory: its kind of result, and the files in it that uavsim wrote."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from uavsim.errors import InputError
from uavsim.io.text import read_text
from uavsim.reporting.html.page import REPORT_FILE_NAME
from uavsim.results.run_directory import FORMAT_VERSION, SUMMARY_FILE_NAME, SavedRun, read_versioned_json
from uavsim.results.study import METADATA_FILE_NAME, read_study_metadata
from uavsim.scenario.loading import read_toml
lazy from uavsim.io.weights import read_weights
lazy from uavsim.reporting.run_report import list_run_plots

MANIFEST_FILE_NAME = ".uavsim.json"
INPUT_PREFIX = "inputs/"
type ResultKind = Literal["run", "study", "training"]

# Format version 1 does not record a trainer's files. These are their names, as regular expressions by recipe kind.
_SENSING_FILES = r"model\.(safetensors|json)|(figures/)?(predictions|tracks)\.(csv|pdf|png)"
_VERSION_1_TRAINER_FILES = {
    "ppo": r"policy\.safetensors",
    "drl_rld": r"policy\.safetensors",
    "comsplit": r"model\.safetensors|costs(_\d+)?\.json|(series|rule)\.csv|figures/error_by_(erasure|noise)\.(pdf|png)",
    "deepsense": _SENSING_FILES,
    "sensegan": _SENSING_FILES,
    "rdeepsense": rf"{_SENSING_FILES}|(calibration|alphas)\.csv|figures/calibration\.(pdf|png)",
    "staged": rf"{_SENSING_FILES}|exits\.(csv|safetensors)|stages\.json|figures/exit_calibration\.(pdf|png)",
    "deepiot": rf"{_SENSING_FILES}|(original|magnitude|scratch)\.(safetensors|json)"
    r"|(figures/)?(compression|widths)\.(csv|pdf|png)",
}


class Manifest(NamedTuple):
    """`kind` is None if the directory holds no result. `is_complete` is false if `file_names` may omit some files."""

    kind: ResultKind | None = None
    file_names: frozenset[str] = frozenset()
    is_complete: bool = True


def write_manifest(directory: Path, kind: ResultKind, file_names: Iterable[str]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, "files": sorted(file_names)}, indent=2)
    (directory / MANIFEST_FILE_NAME).write_text(text + "\n", encoding="utf-8")


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of `directory`, restricted to the files that exist in it."""
    if (path := directory / MANIFEST_FILE_NAME).is_file():
        document = read_versioned_json(path)
        manifest = Manifest(document.get("kind"), frozenset(map(str, document.get("files", ()))))
    else:
        manifest = _derive_manifest(directory)
    # A manifest is untrusted input, so paths outside the directory are ignored.
    existing_names = (name for name in manifest.file_names if (directory / name).is_file())
    root = directory.resolve()
    file_names = frozenset(name for name in existing_names if (root / name).parent.resolve().is_relative_to(root))
    # `rm *` keeps the hidden manifest, which must not claim a scenario or inputs that the user then saves there.
    if not all(name.endswith(".toml") or name.startswith(INPUT_PREFIX) for name in file_names):
        return manifest._replace(file_names=file_names)
    return Manifest("study" if (directory / "store" / "runs").is_dir() else None)


def _derive_manifest(directory: Path) -> Manifest:
    """Return the manifest of a directory that has no manifest file, as in format version 1, from its other files."""
    for derive in (_derive_study_manifest, _derive_run_manifest, _derive_training_manifest):
        with suppress(InputError):
            return derive(directory)
    return Manifest()


def _derive_study_manifest(directory: Path) -> Manifest:
    plot_names = (spec["name"] for spec in read_study_metadata(directory)["figures"])
    names = {f"{table}.{suffix}" for table in ("summary", "paired") for suffix in ("csv", "md", "tex")}
    names |= {METADATA_FILE_NAME, "runs.csv", REPORT_FILE_NAME}
    return Manifest("study", frozenset(names | _list_plot_files(plot_names)))


def _derive_run_manifest(directory: Path) -> Manifest:
    summary = SavedRun(directory).summary
    names = {SUMMARY_FILE_NAME, REPORT_FILE_NAME, *map(str, summary.get("files", ()))}
    names |= {f"{name}.csv" for name in summary.get("tables", ())} | _list_bundle_files(directory / "scenario.toml")
    with suppress(InputError):  # the mission's plug-in is not installed
        names |= _list_plot_files(plot.name for plot in list_run_plots(summary.get("mission", "")))
    return Manifest("run", frozenset(names))


def _derive_training_manifest(directory: Path) -> Manifest:
    pattern = _VERSION_1_TRAINER_FILES.get(str(read_toml(directory / "recipe.toml").get("kind")))
    if (directory / "training.json").is_file():
        read_versioned_json(directory / "training.json")
    else:
        read_weights(directory / "checkpoint.safetensors", "checkpoint")
    names = {"training.json", "checkpoint.safetensors", "curve.csv", "evaluation.csv"}
    names |= _list_bundle_files(directory / "recipe.toml") | _list_plot_files(["learning_curve"])
    paths = (path.relative_to(directory) for path in (*directory.iterdir(), *directory.glob("figures/*")))
    names |= {path.as_posix() for path in paths if pattern and re.fullmatch(pattern, path.as_posix())}
    return Manifest("training", frozenset(names), is_complete=pattern is not None)


def _list_plot_files(plot_names: Iterable[str]) -> set[str]:
    return {f"figures/{name}.{suffix}" for name in plot_names for suffix in ("pdf", "png")}


def _list_bundle_files(path: Path) -> set[str]:
    """Return the name of the scenario or recipe at `path`, and of the copied input files that it references."""
    text = read_text(path) if path.is_file() else ""
    return {path.name, *re.findall(rf'"({INPUT_PREFIX}[^"]+?)(?::\w+)?"', text)}
