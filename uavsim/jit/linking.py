"""Machine code for each function that Python calls, generated once from the LLVM IR of all its callees.

By default numba optimises every function together with its callees and generates machine code for them, so a function
at call depth n is compiled n times.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.environment import lookup_environment

_WRAPPER_PREFIX = "_ZN7cpython"  # of the symbol of a function's Python wrapper


def _is_deferred(library: Any) -> bool:
    return getattr(library, "is_deferred", False)


def _replace_linkage(symbols: Iterable[Any], old_linkage: str, new_linkage: str) -> None:
    for symbol in symbols:
        if symbol.linkage == llvm.Linkage[old_linkage] and not symbol.is_declaration:
            symbol.linkage = new_linkage


def _list_callees(caller: Any) -> list[Any]:
    """Return the libraries that `caller` links, directly or through deferred libraries."""
    libraries = [caller]
    for library in libraries:
        if library is caller or _is_deferred(library):
            libraries.extend(callee for callee in library._linking_libraries if callee not in libraries)
    return libraries[1:]


class DeferredLibrary(JITCodeLibrary):
    """The code of one function. If it has no Python wrapper, it `is_deferred`: it stays IR, which its callers link.

    A callee's library that has the attribute `load_shared` is called by symbol instead of being copied. A caller that
    is read from the cache first calls that function, which must define the symbol.
    """

    is_deferred = False
    optimisation_level: int | None = None  # None selects numba's passes

    @property
    def codegen(self) -> Any:
        # Deferred code has no address at which numba could store its environment.
        return SimpleNamespace(set_env=lambda *_: None) if self.is_deferred else self._codegen

    def finalize(self) -> None:
        module = self._final_module
        if not any(function.name.startswith(_WRAPPER_PREFIX) for function in module.functions):
            self.is_deferred = self._finalized = True
            _replace_linkage(module.functions, "external", "weak_odr")  # several libraries define numba's helpers
            _replace_linkage(module.global_variables, "common", "linkonce_odr")  # removed unless they are used
            return
        self._link_callees(module)
        self._optimize_final_module()
        self._finalize_final_module()
        for variable in module.global_variables:
            if environment := lookup_environment(variable.name):
                self._codegen.set_env(variable.name, environment)

    def _link_callees(self, module: Any) -> None:
        exported_names = {function.name for function in module.functions if not function.is_declaration}
        callees = _list_callees(self)
        for library in filter(_is_deferred, callees):
            module.link_in(library._final_module, preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.name not in exported_names:
                function.linkage = llvm.Linkage.internal
        for library in callees:
            self._reload_init.update(library._reload_init)
            if load_shared := getattr(library, "load_shared", None):
                self._reload_init.add(load_shared)
            elif not _is_deferred(library):
                module.link_in(library._get_module_for_linking(), preserve=True)

    def _get_module_for_linking(self) -> Any:
        """Return the IR with all callees. Other numba code in the process shares the libraries of numba's builtins."""
        if self.is_deferred and self._shared_module is None:
            module = self._final_module.clone()
            self._link_callees(module)
            _replace_linkage(module.functions, "weak_odr", "linkonce_odr")
            self._shared_module = module
        return super()._get_module_for_linking()

    def _optimize_functions(self, ll_module: Any) -> None:
        """Shrink new IR with a few fast passes, since several callers may link it."""
        ll_module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_sroa_pass()  # for the counters of loops
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(ll_module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        if self.optimisation_level is None:
            super()._optimize_final_module()
        else:
            passes, builder = self._codegen._module_pass_manager(opt=self.optimisation_level)
            passes.run(self._final_module, builder)
