"""numba's compiler, configured for short compilation times."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType
from typing import Any

from numba.core import typed_passes, types, untyped_passes
from numba.core.compiler import Compiler

from uavsim.jit.linking import DeferredLibrary
from uavsim.jit.lowering import CompactLowering

_resolve_call: Any = types.Function.get_call_type
_signatures: dict[Any, Any] = {}


@cache
def _announce_compilation() -> None:
    logging.getLogger("uavsim.jit").warning("Compiling for the first use. This can take 30 s; later runs skip it.")


def _resolve_call_cached(function_type: Any, context: Any, argument_types: Any, keyword_types: Any) -> Any:
    """Return the signature of a call of an operator or builtin, which numba would search for at every use."""
    key = function_type, tuple(argument_types), tuple(dict(keyword_types).items())
    if not (signature := _signatures.get(key)):
        signature = _resolve_call(function_type, context, argument_types, keyword_types)
        # Code that returns an array depends on whether the caller counts references.
        if isinstance(signature.return_type, types.Number | types.Boolean | types.Record | types.NoneType):
            _signatures[key] = signature
    return signature


@contextmanager
def _configure_numba(codegen: Any) -> Iterator[None]:
    """Apply the settings that numba has no options for. Other numba code in the process keeps the defaults."""
    library_class, was_collecting = codegen._library_class, gc.isenabled()
    resolve_call = types.Function.get_call_type
    codegen._library_class, types.Function.get_call_type = DeferredLibrary, _resolve_call_cached
    gc.disable()
    try:
        yield
    finally:
        codegen._library_class, types.Function.get_call_type = library_class, resolve_call
        if was_collecting:
            if not gc.get_freeze_count():  # move the many new objects to the oldest generation without scanning them
                gc.freeze()
                gc.unfreeze()
            gc.enable()


class FastCompiler(Compiler):
    """The compiler of one function."""

    def compile_extra(self, func: Any) -> Any:
        _announce_compilation()
        with _configure_numba(self.state.targetctx.codegen()):
            return super().compile_extra(func)

    def define_pipelines(self) -> list[Any]:
        (manager,) = super().define_pipelines()
        # These passes take a tenth of the time, and only change closures, array expressions and type tests.
        code, unneeded_passes = self.state.func_id.code, set()
        if not any(isinstance(constant, CodeType) for constant in code.co_consts) and not self.state.flags.nrt:
            unneeded_passes |= {untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites}
        if not {"isinstance", "hasattr"}.intersection(code.co_names):
            unneeded_passes.add(untyped_passes.LiteralPropagationSubPipelinePass)
        manager.passes = [
            (CompactLowering if pass_class is typed_passes.NativeLowering else pass_class, description)
            for pass_class, description in manager.passes
            if pass_class not in unneeded_passes
        ]
        return [manager]
