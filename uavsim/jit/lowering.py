"""Shorter LLVM IR than numba's for the most frequent statements, which speeds up every later stage of compilation."""

from functools import partial
from typing import Any

from numba.core import cgutils, itanium_mangler, types
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from uavsim.jit.references import TupleReference


class _CompactLower(Lower):
    def init(self) -> None:
        super().init()
        if not self.flags.no_cpython_wrapper:
            # Cached callers refer to this symbol, so it must be equal in all processes. `qualname` has the digest.
            self.fndesc.mangled_name = itanium_mangler.mangle(f"{self.fndesc.modname}.{self.fndesc.qualname}", ())
        if not self.context.enable_nrt and any(isinstance(item, TupleReference) for item in self.fndesc.argtypes):
            # Such functions process events. Higher levels take twice as long, and do not make them faster.
            self.library.optimisation_level = 1

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op in ("getitem", "static_getitem"):
            index = expr.index if expr.op == "getitem" else expr.index_var
            if pointer := self._get_element_pointer(expr.value, index):
                item_type = self.typeof(expr.value.name).dtype
                item = self.context.unpack_value(self.builder, item_type, pointer, align=1)
                return self.context.cast(self.builder, item, item_type, resty)
        return super().lower_expr(resty, expr)

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> None:
        if not (pointer := self._get_element_pointer(target_var, index_var)):
            super().lower_setitem(target_var, index_var, value_var, signature)
        elif isinstance(item_type := self.typeof(target_var.name).dtype, types.Record):  # numba copies byte by byte
            cgutils.raw_memmove(self.builder, pointer, self.loadvar(value_var.name), cgutils.intp_t(1), item_type.size)
        else:
            self.context.pack_value(self.builder, item_type, self._cast_var(value_var, item_type), pointer, align=1)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        # With `argidx`, numba computes the argument's size for a debugger, which is slow.
        super().storevar(value, name, argidx if self.context.enable_debuginfo else None)

    def delvar(self, name: str) -> None:
        if self.context.enable_nrt:
            super().delvar(name)

    def _get_element_pointer(self, array_var: Any, index_var: Any) -> Any:
        """Return the address of `array[index]` if that is one element of an array, otherwise None."""
        array_type = self.typeof(array_var.name)
        if not (index_var and isinstance(array_type, types.Array)):
            return None
        index_type, context, builder = self.typeof(index_var.name), self.context, self.builder
        is_tuple = isinstance(index_type, types.BaseTuple)
        axis_types = tuple(index_type) if is_tuple else (index_type,)
        if len(axis_types) != array_type.ndim or not all(isinstance(item, types.Integer) for item in axis_types):
            return None
        get_member = partial(context.data_model_manager[array_type].get, builder, self.loadvar(array_var.name))
        shape, strides = (cgutils.unpack_tuple(builder, get_member(name)) for name in ("shape", "strides"))
        index = self.loadvar(index_var.name)
        axis_indices = cgutils.unpack_tuple(builder, index) if is_tuple else [index]
        indices = list(map(self._wrap_index, axis_indices, axis_types, shape, strict=True))
        array = get_member("data"), shape, strides, array_type.layout
        return cgutils.get_item_pointer2(context, builder, *array, indices, boundscheck=context.enable_boundscheck)

    def _wrap_index(self, index: Any, index_type: Any, size: Any) -> Any:
        """Return `index` as an offset from the start of an axis of `size` elements, also if it is negative."""
        index = self.context.cast(self.builder, index, index_type, types.intp)
        if not index_type.signed or getattr(index_type, "literal_value", -1) >= 0:
            return index
        return self.builder.select(cgutils.is_neg_int(self.builder, index), self.builder.add(index, size), index)


@register_pass(mutates_CFG=False, analysis_only=False)
class CompactLowering(NativeLowering):
    """numba's pass that generates LLVM IR."""

    _name = "uavsim_lowering"
    lowering_class = _CompactLower
