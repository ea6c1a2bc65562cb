"""Compilation with numba, with the machine code cached on disk. Only this package uses numba's private interfaces."""

import importlib
import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable

from uavsim.jit.cache import DigestCache
from uavsim.jit.pipeline import FastCompiler
from uavsim.jit.references import pass_by_reference

__all__ = ["compiled", "pass_by_reference"]

_SCALAR_TYPES = {float: numba.float64, int: numba.int64, bool: numba.boolean}


def _view_records(value: Any) -> Any:
    """Return `value` with its structured arrays viewed so that fields are attributes, as they are in compiled code."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_view_records, value))
    return value.view(np.recarray) if type(value) is np.ndarray and value.dtype.names else value


def _convert_scalars(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_convert_scalars, value))
    return value.item() if isinstance(value, np.number | np.bool) else value


def _interpret_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` to take and return the same values in the interpreter as it does when compiled."""

    @wraps(function)
    def call_interpreted(*arguments: Any, **keywords: Any) -> Any:
        with np.errstate(all="ignore"):
            return _convert_scalars(function(*_view_records(arguments), **keywords))

    return call_interpreted


def _ignore_literals(dispatcher: Any) -> None:
    """Stop numba from compiling a specialisation of `dispatcher` for each constant argument."""
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, names: get_template(tuple(map(numba.types.unliteral, types)), names)


def _load_entry_point(module_name: str, function_name: str, argument_types: tuple[Any, ...]) -> None:
    getattr(importlib.import_module(module_name), function_name)._numba_type_.dispatcher.compile(argument_types)


def _share_machine_code(dispatcher: Any) -> None:
    """Make compiled callers call the machine code of `dispatcher`, instead of compiling a copy. See DeferredLibrary."""
    add_overload, function = dispatcher.add_overload, dispatcher.py_func
    load_function = partial(_load_entry_point, function.__module__, function.__name__)

    def add_shared_overload(result: Any) -> None:
        result.library.load_shared = partial(load_function, result.signature.args)
        add_overload(result)

    dispatcher.add_overload = add_shared_overload


class JitCompiler:
    """Decorators that compile a function on first use, or interpret it if NUMBA_DISABLE_JIT is set.

    Cached code is reused while the function, its callees and the constants that they read are unchanged, in any module.
    """

    def compile_function[FunctionT: Callable[..., Any]](self, function: FunctionT, **options: Any) -> FunctionT:
        if numba.config.DISABLE_JIT:
            return function if options.get("no_cpython_wrapper") else cast(FunctionT, _interpret_function(function))
        decorate = numba.njit(error_model="numpy", no_cfunc_wrapper=True, pipeline_class=FastCompiler, **options)
        dispatcher: Any = decorate(function)
        if not options.get("no_cpython_wrapper"):
            dispatcher._cache = DigestCache(function, dispatcher.targetoptions.copy())
        return cast(FunctionT, dispatcher)

    def jitable[FunctionT: Callable[..., Any]](self, function: FunctionT) -> FunctionT:
        """Let compiled code call `function`. Calls from Python are interpreted, so they cause no compilation."""
        return register_jitable(error_model="numpy")(function)

    def outline[FunctionT: Callable[..., Any]](self, function: FunctionT) -> FunctionT:
        """Compile a large `function` like `inline`, but let LLVM keep one copy of it in each entry point."""
        return self._compile_callee(function, forceinline=False)

    def inline[FunctionT: Callable[..., Any]](self, function: FunctionT) -> FunctionT:
        """Inline a `function` that only compiled code calls. Reference counting is off, so it must create no arrays."""
        return self._compile_callee(function, forceinline=True)

    def _compile_callee[FunctionT: Callable[..., Any]](self, function: FunctionT, *, forceinline: bool) -> FunctionT:
        dispatcher = self.compile_function(function, _nrt=False, no_cpython_wrapper=True, forceinline=forceinline)
        if not numba.config.DISABLE_JIT:
            _ignore_literals(dispatcher)
        return dispatcher

    def entry_point[FunctionT: Callable[..., Any]](self, function: FunctionT) -> FunctionT:
        """Compile a module-level `function` that creates no arrays. Calls from Python bypass numba's type dispatch.

        Scalars have the types of their annotations. Arrays must keep the types of the first call. Compiled callers
        share the function's machine code, so it is compiled only once.
        """
        dispatcher: Any = self.compile_function(function, _nrt=False, forceinline=False)
        if numba.config.DISABLE_JIT:
            return cast(FunctionT, dispatcher)
        _ignore_literals(dispatcher)
        _share_machine_code(dispatcher)
        machine_code: Any = None

        @wraps(function)
        def call_compiled(*arguments: Any) -> Any:
            nonlocal machine_code
            if machine_code is None:
                pairs = zip(inspect.signature(function).parameters.values(), arguments, strict=True)
                types = (_SCALAR_TYPES.get(parameter.annotation) or numba.typeof(value) for parameter, value in pairs)
                machine_code = dispatcher.compile(tuple(types))
            return machine_code(*arguments)

        vars(call_compiled)["_numba_type_"] = numba.typeof(dispatcher)
        return cast(FunctionT, call_compiled)


compiled = JitCompiler()
