"""References to input files: their paths, and the members of users' Python files."""

import hashlib
import os
import sys
import types
from pathlib import Path
from typing import Any, Self

import numpy as np

from uavsim.errors import InputError, SolverError, format_suggestion, reject_system_exit
from uavsim.io.documents import MAX_NESTING_DEPTH, NESTING_MESSAGE


class AnchoredString(str):
    """A string with the directory of its source file, against which it is resolved if it is a relative path."""

    base_directory: Path

    @classmethod
    def from_text(cls, base_directory: Path, text: str) -> Self:
        anchored_string = cls(text)
        anchored_string.base_directory = base_directory
        return anchored_string


def attach_base_directory(value: Any, base_directory: Path, depth: int = 0) -> Any:
    """Return a deep copy of `value` with AnchoredStrings for its strings, and built-in types for NumPy scalars."""
    if depth > MAX_NESTING_DEPTH:
        raise InputError(NESTING_MESSAGE)
    if isinstance(value, dict):
        return {key: attach_base_directory(item, base_directory, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [attach_base_directory(item, base_directory, depth + 1) for item in value]
    if isinstance(value, str | Path) and not isinstance(value, AnchoredString):
        return AnchoredString.from_text(base_directory, str(value))
    value = value.item() if isinstance(value, np.generic) else value
    return value + 0.0 if type(value) is float else value  # -0.0 becomes 0.0: numpy rejects it as a standard deviation


def resolve_path(reference: object, filename: str | None = None) -> Path:
    """Return the absolute path of `filename`, by default all of `reference`, relative to the file that has it."""
    base_directory = reference.base_directory if isinstance(reference, AnchoredString) else Path.cwd()
    return base_directory / os.path.expanduser(filename or str(reference))  # noqa: PTH111


class InputFile:
    """A file that a scenario names, and for Python code the name of a function or class in it.

    Every path in a scenario has this type, so that one traversal finds them all.
    """

    def __init__(self, path: Path, member_name: str | None = None) -> None:
        self.path, self.member_name = path, member_name

    @classmethod
    def from_reference(cls, reference: object, *, is_code: bool = False) -> InputFile:
        """Resolve `path`, or `path.py:member` for code, and check that the file exists."""
        if isinstance(reference, InputFile):
            return reference
        if not isinstance(reference, str | Path):
            raise InputError(f"must be a file path in quotes, not {reference!r:.60}.")
        filename, member_name = str(reference), None
        if is_code:
            filename, _, member_name = filename.rpartition(":")
            if not filename.endswith(".py") or not member_name:
                raise InputError(f'"{reference}" must name a file and a function or class: "my_file.py:name".')
        path = resolve_path(reference, filename)
        if not path.is_file():
            raise InputError(f"there is no file {path!s:.1000}. Paths in a file are relative to that file.")
        return cls(path.resolve(), member_name)

    def __str__(self) -> str:
        return f"{self.path}:{self.member_name}" if self.member_name else str(self.path)

    def __repr__(self) -> str:
        return f"InputFile({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputFile) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def load_member(self) -> Any:
        """Execute the Python file as a new module, so that runs share no state, and return its `member_name`."""
        module_name = "_uavsim_user_" + hashlib.sha256(bytes(self.path)).hexdigest()[:12]
        module = sys.modules[module_name] = types.ModuleType(module_name)  # dataclasses need the sys.modules entry
        module.__file__ = str(self.path)
        try:
            # Bypass the import system, whose bytecode cache misses an edit made within a second.
            with reject_system_exit():
                exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
        except (SyntaxError, SolverError) as error:
            raise InputError(f"cannot be loaded: {error}.", file=self.path) from error
        except ImportError as error:
            hint = "Install that module, or add its directory to PYTHONPATH."
            raise InputError(f"cannot be loaded: {error}. {hint}", file=self.path) from error
        members = {key: value for key, value in vars(module).items() if callable(value)}
        if self.member_name not in members:
            hint = format_suggestion(str(self.member_name), members)
            raise InputError(f'has no function or class "{self.member_name}". {hint}', file=self.path)
        return members[self.member_name]


def is_code_reference(text: str) -> bool:
    """Return whether `text` has the syntax of `file.py:name`, rather than that of a registered name."""
    return ":" in text or text.endswith(".py")
