"""A disk cache of machine code, keyed by each function's bytecode, callees and constants."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, EnumType
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys

_CONSTANT_TYPES = (int, float, complex, str, bytes, slice, range, np.generic, np.dtype, numba.types.Type)


def _is_built_into_numba(module_name: str) -> bool:
    return str(module_name).partition(".")[0] in ("numpy", "numba")


def _describe_value(value: Any, names: tuple[str, ...], callees: list[FunctionType]) -> Any:
    """Return what numba freezes of `value` into code that uses the attributes `names`, and extend `callees`."""
    if isinstance(value, Enum):
        return _describe_value((type(value), value.value), names, callees)
    if isinstance(value, _CONSTANT_TYPES):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), [_describe_value(item, names, callees) for item in value]
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        constants = _describe_value(value.co_consts, names, callees)
        return value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames, constants
    if isinstance(value, ModuleType) and not _is_built_into_numba(value.__name__):
        attributes = [(name, vars(value)[name]) for name in names if name in vars(value)]
        other_names = tuple(name for name in names if name not in vars(value))  # modules can import each other
        return value.__name__, [(name, _describe_value(item, other_names, callees)) for name, item in attributes]
    if isinstance(value, EnumType):
        return [(name, member.value) for name, member in cast(Any, value).__members__.items()]
    if isinstance(value, type):
        return value.__qualname__, getattr(value, "_fields", ()), getattr(value, "_field_defaults", ())
    function = getattr(value, "__wrapped__", value)
    if isinstance(function, FunctionType) and not _is_built_into_numba(function.__module__):
        callees.append(function)
        return function.__module__, function.__name__, sorted(getattr(value, "targetoptions", {}).items())
    return getattr(value, "__module__", None), getattr(value, "__name__", type(value).__name__)


def _list_names(code: CodeType) -> tuple[str, ...]:
    nested_code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return sum(map(_list_names, nested_code), code.co_names)


@cache
def _describe_function(function: FunctionType) -> tuple[str, list[FunctionType]]:
    """Return a description of the bytecode of `function` and the values that it reads, and the functions among them."""
    names, callees = _list_names(function.__code__), list[FunctionType]()
    global_values = tuple(function.__globals__.get(name) for name in names)
    closure_values = tuple(cell.cell_contents for cell in function.__closure__ or ())
    values = (function.__code__, function.__defaults__, global_values, closure_values)
    return repr(_describe_value(values, names, callees)), callees


def _list_field_names(numba_type: Any) -> Iterator[str]:
    """Yield the field names of the named tuples in `numba_type`, which numba omits from a type's identity."""
    if isinstance(numba_type, tuple | numba.types.BaseTuple):
        yield from getattr(numba_type, "fields", ())
        for item_type in cast(Any, numba_type):
            yield from _list_field_names(item_type)


@cache
def _read_compiler_digest() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()


def _compute_digest(function: FunctionType, signature: Any, options: dict[str, Any]) -> str:
    """Return a digest of everything that determines the machine code of `function`, including its indirect callees."""
    functions, settings = [function], (signature, options, numba.config.BOUNDSCHECK)
    descriptions = [_read_compiler_digest(), repr(settings), *_list_field_names(signature)]
    for caller in functions:
        description, callees = _describe_function(caller)
        descriptions.append(description)
        functions.extend(callee for callee in callees if callee not in functions)
    return hashlib.sha256("\n".join(descriptions).encode()).hexdigest()[:12]


@cache
def _warn_uncached() -> None:
    logging.getLogger(__name__).warning(
        "No cache directory is writable, so every process compiles anew. Set NUMBA_CACHE_DIR to a writable directory."
    )


class _LoadOnlyContext:
    """A proxy for numba's target context that skips its slow `refresh`, which only compilation requires."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        rtsys.initialize(self._context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class DigestCache(NullCache):
    """numba's cache, which checks only a function's own file, with `_compute_digest` in each file and symbol name."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def _open_cache(self, signature: Any) -> Any:
        function = self._function
        function.__qualname__ = f"{function.__name__}_{_compute_digest(function, signature, self._options)}"
        try:
            return FunctionCache(function)
        except RuntimeError:  # numba found no writable directory
            _warn_uncached()
            return NullCache()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if result := self._open_cache(sig).load_overload(sig, _LoadOnlyContext(target_context)):
            result.library._reload_init.update(result.reload_init)  # a new caller needs the same shared callees
        return result

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next process a compilation
            self._open_cache(sig).save_overload(sig, cres)
