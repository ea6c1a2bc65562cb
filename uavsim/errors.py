"""User-facing errors. The command line prints each as one message, without a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any
lazy from traceback import walk_tb

MAX_ERROR_COUNT = 50  # validation stops collecting errors at this count

_MODULES_BY_EXTRA = {
    "terrain": ("rasterio",),
    "ulog": ("pyulog",),
    "torch": ("gymnasium", "mlxtend", "safetensors", "sb3_contrib", "stable_baselines3", "torch"),
    "envs": ("gymnasium", "pettingzoo"),
    "onnx": ("onnx",),
    "dask": ("dask", "distributed"),
}


class InputError(ValueError):
    """Invalid input. `reason` is the description and a hint; `file` and `key` locate the input.

    If validation found several errors, these attributes describe the first, and `other_errors` has the rest.
    """

    other_errors: Sequence[InputError] = ()

    def __init__(self, reason: str, key: str = "", file: object = None) -> None:
        super().__init__(reason)
        self.reason, self.key, self.file = reason, key, file

    def __str__(self) -> str:
        return "\n".join(error.format_message() for error in self.list_errors())

    def format_message(self) -> str:
        """Return the location and reason of this error, without `other_errors`."""
        return ": ".join(str(part) for part in (self.file, self.key, self.reason) if part)

    def list_errors(self) -> list[InputError]:
        return [self, *self.other_errors]


def combine_errors(errors: Iterable[InputError]) -> InputError:
    """Return one InputError with the distinct errors in `errors`, which must not be empty."""
    errors_by_message = {item.format_message(): item for error in errors for item in error.list_errors()}
    first_error, *other_errors = list(errors_by_message.values())[:MAX_ERROR_COUNT]
    for error in other_errors:
        error.other_errors = ()
    first_error.other_errors = other_errors
    return first_error


class SolverError(RuntimeError):
    """A solver violated its contract, for example by returning an infeasible placement."""


class ControllerError(SolverError):
    """A controller raised `__cause__`, or returned an invalid action. `result` is the RunResult up to that time."""

    result: Any = None


@contextmanager
def add_error_context(key: str = "", file: object = None) -> Iterator[None]:
    """Prefix `key` and set `file` on an InputError raised in the block, unless the error already has a file."""
    try:
        yield
    except InputError as error:
        for item in error.list_errors():
            if item.file is None:
                item.key = ".".join(part for part in (key, item.key) if part)
                item.file = file
        raise


def convert_system_exit(error: SystemExit) -> SolverError:
    """Return an error that locates the sys.exit call of user code, which must not end a run with status 0."""
    origin = error.__cause__ if isinstance(error.__cause__, SystemExit) else error  # SimPy raises a copy
    calls = [(frame.f_code, line) for frame, line in walk_tb(origin.__traceback__)]
    code, line = [call for call in calls if "_sitebuiltins" not in call[0].co_filename][-1]  # skips `exit` itself
    call = f"{code.co_name} ({code.co_filename}, line {line}) called sys.exit({error.code!r})"
    return SolverError(f"{call}, but it must return or raise an exception")


@contextmanager
def reject_system_exit() -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise convert_system_exit(error) from error


def find_closest_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Return the entry of `valid_names` of which `name` is probably a misspelling, or None."""
    names_by_casefold = {valid_name.casefold(): valid_name for valid_name in valid_names}
    return next((names_by_casefold[match] for match in get_close_matches(name.casefold(), names_by_casefold, 1)), None)


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the closest match to `name` in `valid_names`, or with all names if none is close."""
    names = list(dict.fromkeys(valid_names))
    if closest_name := find_closest_name(name, names):
        return f'Did you mean "{closest_name}"?'
    return f"Choose from: {', '.join(names)}." if names else "There are no valid values."


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Convert an ImportError for a library of `extra` to an InputError that names `feature` and the install command."""
    try:
        yield
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in _MODULES_BY_EXTRA[extra]:
            raise
        raise InputError(f'{feature} requires the {extra} extra. Install it: pip install "uavsim[{extra}]"') from None
