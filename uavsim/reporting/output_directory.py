"""Checks of an output directory, and writes that replace only the files in its manifest."""

import filecmp
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from uavsim.errors import InputError
from uavsim.io.atomic import STAGING_PREFIX, create_staging_directory, list_file_names, move_files
from uavsim.reporting.manifest import INPUT_PREFIX, MANIFEST_FILE_NAME, ResultKind, read_manifest, write_manifest
from uavsim.results.run_directory import SUMMARY_FILE_NAME
from uavsim.results.study import METADATA_FILE_NAME

# A result is complete if and only if it has its marker file, which is therefore deleted first and written last.
MARKER_FILE_NAMES = {"run": SUMMARY_FILE_NAME, "study": METADATA_FILE_NAME, "training": "training.json"}


@contextmanager
def convert_write_errors(directory: Path, hint: str = "Fix the cause, or choose another --out.") -> Iterator[None]:
    """Convert an OSError in the block to an InputError that names `directory`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror or error}. {hint}", file=directory) from error


class OutputDirectory:
    """The directory `path`, for a result of `kind`. The constructor raises InputError if it holds another kind."""

    def __init__(self, path: Path, kind: ResultKind) -> None:
        self.path, self._kind = path, kind
        with convert_write_errors(path):
            self.manifest = read_manifest(path)
        if self.manifest.kind not in (None, kind):
            reason = f"contains a {self.manifest.kind}, which a {kind} cannot replace. Choose another --out."
            raise InputError(reason, file=path)

    def prepare_for_writing(self, planned_files: Mapping[str, bytes | None], *, force: bool) -> None:
        """Raise InputError unless `planned_files`, with their contents if known, can be written. Create nothing."""
        paths = (self.path, *self.path.absolute().parents)
        existing_path = next(path for path in paths if path.exists(follow_symlinks=False))
        if not existing_path.is_dir():
            raise InputError("is a file, not a directory. Choose another --out.", file=existing_path)
        with convert_write_errors(self.path), create_staging_directory(existing_path):
            pass
        leftover_paths = list(self.path.glob(f"{STAGING_PREFIX}*/"))  # the staging directories of killed processes
        if not force and set(self.path.glob("*")) - {*leftover_paths, self.path / MANIFEST_FILE_NAME}:
            hint = f"Choose another --out, or add --force, which replaces only the files of an earlier {self._kind}."
            raise InputError(f"is not empty. {hint}", file=self.path)
        for name, content in planned_files.items():
            if self._is_user_file(name) and not (
                (self.path / name).is_file() and content is not None and (self.path / name).read_bytes() == content
            ):
                raise self._build_conflict_error(name)
        for path in leftover_paths:
            shutil.rmtree(path, ignore_errors=True)

    @contextmanager
    def replace_result(self) -> Iterator[Path]:
        """Yield a staging directory. If the block succeeds, its files replace those of the earlier result."""
        with convert_write_errors(self.path), create_staging_directory(self.path) as staging_directory:
            yield staging_directory
            # Copies of input files are kept, since the user's other scenarios may reference them.
            stale_names = {name for name in self.manifest.file_names if not name.startswith(INPUT_PREFIX)}
            self._commit_files(staging_directory, stale_names)

    @contextmanager
    def add_plots(self) -> Iterator[Path]:
        """Yield a staging directory. If the block succeeds, its files are added to the result, which is kept anyway."""
        hint = "The tables are saved, but not the plots."
        with convert_write_errors(self.path, hint), create_staging_directory(self.path) as staging_directory:
            yield staging_directory
            self._commit_files(staging_directory, set())

    def _commit_files(self, staging_directory: Path, stale_names: set[str]) -> None:
        marker_name, names = MARKER_FILE_NAMES[self._kind], set()
        for name in list_file_names(staging_directory):
            if not self._is_user_file(name):
                names.add(name)
            elif not filecmp.cmp(staging_directory / name, self.path / name, shallow=False):
                raise self._build_conflict_error(name)
        recorded_names = self.manifest.file_names - stale_names | names
        write_manifest(staging_directory, self._kind, recorded_names)
        for name in sorted(stale_names - (names - {marker_name}), key=lambda name: name != marker_name):
            (self.path / name).unlink(missing_ok=True)
        ordered_names = sorted(names, key=lambda name: name == marker_name)
        move_files([MANIFEST_FILE_NAME, *ordered_names], staging_directory, self.path)
        self.manifest = self.manifest._replace(kind=self._kind, file_names=recorded_names)

    def _is_user_file(self, name: str) -> bool:
        is_recorded = name in self.manifest.file_names or not self.manifest.is_complete
        return not is_recorded and (self.path / name).exists(follow_symlinks=False)

    def _build_conflict_error(self, name: str) -> InputError:
        reason = "would be overwritten, but uavsim did not write it. Move it, or choose another --out."
        return InputError(reason, file=self.path / name)
