"""Named tuples that compiled code passes as one pointer.

numba passes a tuple by value, as about eight machine words for each array. For a tuple of twenty arrays, those copies
are most of the code that LLVM must optimise.
"""

import hashlib
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)
from numba.np.numpy_support import as_dtype


class TupleReference(numba.types.Type):
    """The numba type of a pointer to the fields of a named tuple, which is valid during one call from Python."""

    def __init__(self, value: Any) -> None:
        self.field_names: tuple[str, ...] = value._fields
        self.field_types = tuple(map(numba.typeof, value))
        digest = hashlib.sha256(repr((self.field_names, list(map(str, self.field_types)))).encode()).hexdigest()
        super().__init__(f"{type(value).__name__}_{digest[:12]}")


@register_model(TupleReference)
class _TupleReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference_type: TupleReference) -> None:
        field_types = [manager[field_type].get_value_type() for field_type in reference_type.field_types]
        super().__init__(manager, reference_type, ir.LiteralStructType(field_types).as_pointer())


@infer_getattr
class _FieldTyping(AttributeTemplate):
    key = TupleReference

    def generic_resolve(self, reference_type: TupleReference, name: str) -> Any:
        return dict(zip(reference_type.field_names, reference_type.field_types, strict=True)).get(name)


@lower_getattr_generic(TupleReference)
def _load_field(context: Any, builder: Any, reference_type: TupleReference, pointer: Any, name: str) -> Any:
    value = builder.load(cgutils.gep_inbounds(builder, pointer, 0, reference_type.field_names.index(name)))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _unbox_field(unboxer: Any, field_type: Any, python_value: Any, address: Any) -> Any:
    """Write `python_value` to `address`. Return an LLVM value that is true if it is not of `field_type`."""
    context, builder = unboxer.context, unboxer.builder
    if not isinstance(field_type, numba.types.Array):
        field = unboxer.unbox(field_type, python_value)
        builder.store(field.value, address)
        return field.is_error
    error_code = unboxer.pyapi.numba_array_adaptor(python_value, builder.bitcast(address, cgutils.voidptr_t))
    item_size = context.make_array(field_type)(context, builder, ref=address).itemsize
    has_other_size = builder.icmp_signed("!=", item_size, item_size.type(as_dtype(field_type.dtype).itemsize))
    return builder.or_(cgutils.is_not_null(builder, error_code), has_other_size)


@unbox(TupleReference)
def _unbox_fields(reference_type: TupleReference, python_tuple: Any, unboxer: Any) -> Any:
    """Copy the fields of `python_tuple` to the stack. The tuple owns its arrays, so they have no reference counts."""
    builder, is_invalid = unboxer.builder, cgutils.false_bit
    context = unboxer.context.subtarget(enable_nrt=False)
    unboxer = unboxer._replace(context=context, pyapi=context.get_python_api(builder))
    with builder.goto_entry_block():
        pointer = builder.alloca(context.get_value_type(reference_type).pointee)
    for index, field_type in enumerate(reference_type.field_types):
        item = unboxer.pyapi.tuple_getitem(python_tuple, index)
        address = cgutils.gep_inbounds(builder, pointer, 0, index)
        is_invalid = builder.or_(is_invalid, _unbox_field(unboxer, field_type, item, address))
    with cgutils.if_unlikely(builder, is_invalid):
        unboxer.pyapi.err_set_string("PyExc_TypeError", f"a field of {reference_type} has changed its type")
    return NativeValue(pointer, is_error=is_invalid)


def pass_by_reference[TupleT: tuple[Any, ...]](tuple_class: type[TupleT]) -> type[TupleT]:
    """Make compiled code receive the named tuple `tuple_class` as a pointer.

    That code reads the fields by name. It cannot create or unpack such a tuple, or return it or its arrays to Python.
    """
    typeof_impl.register(tuple_class)(lambda value, _: TupleReference(value))
    return tuple_class
