"""Access patterns: which elements of its inputs an operation reads for each element of its output."""

import math
from collections.abc import Collection
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from uavsim.arrays import Shape
from uavsim.models.geometry.layers import IDENTITY_WINDOW, Window


class AccessKind(Enum):
    UNKNOWN = auto()
    WINDOW = auto()  # a convolution, pooling, padding or upsampling of a tensor (batch, channels, rows, columns)
    RESHAPE = auto()  # keeps the row-major order of the elements
    PERMUTE = auto()  # output axis i is input axis `axes[i]`
    # The other kinds broadcast their inputs, and combine or move elements only along `axes`.
    ALONG_AXES = auto()
    ADD = auto()
    CHUNK = auto()  # each output is one of the equal, consecutive blocks of the axis
    DENSE = auto()  # a product with a constant matrix
    BATCHED_PRODUCT = auto()  # attention, or a product of two activations


class Access(NamedTuple):
    """Except in a permutation, `axes` are negative indices into the inputs' shapes."""

    kind: AccessKind
    axes: tuple[int, ...] = ()
    windows: tuple[Window, Window] = (IDENTITY_WINDOW, IDENTITY_WINDOW)

    @classmethod
    def from_axes(cls, rank: int, *axes: int, kind: AccessKind = AccessKind.ALONG_AXES) -> Access:
        return cls(kind, tuple(sorted(axis - rank if axis >= 0 else axis for axis in axes)))

    @classmethod
    def from_split(cls, rank: int, axis: int, output_shapes: Collection[Shape]) -> Access:
        return cls.from_axes(
            rank, axis, kind=AccessKind.CHUNK if len(set(output_shapes)) == 1 else AccessKind.ALONG_AXES
        )

    @classmethod
    def from_slice(cls, input_shape: Shape, axis: int, selection: slice) -> Access:
        indices = range(input_shape[axis])[selection]
        is_chunk = (
            indices and indices.step == 1 and not indices.start % len(indices) and not input_shape[axis] % len(indices)
        )
        return cls.from_axes(len(input_shape), axis, kind=AccessKind.CHUNK if is_chunk else AccessKind.ALONG_AXES)

    @classmethod
    def from_windows(cls, *windows: Window) -> Access:
        """`windows` are those of the spatial axes. A third axis is never split, so its window does not matter."""
        return cls(AccessKind.WINDOW, (), (windows[0], windows[1] if len(windows) > 1 else IDENTITY_WINDOW))

    @classmethod
    def from_resize(cls, input_shape: Shape, output_shape: Shape) -> Access:
        """Describe nearest-neighbour upsampling, which has a window only if its factors are integers."""
        sizes = list(zip(input_shape[2:], output_shape[2:], strict=True))
        if not sizes or any(not old or new % old for old, new in sizes):
            return UNKNOWN
        return cls.from_windows(*(Window(upsampling=new // old) for old, new in sizes))


UNKNOWN = Access(AccessKind.UNKNOWN)
RESHAPE = Access(AccessKind.RESHAPE)
ELEMENTWISE = Access(AccessKind.ALONG_AXES)
ADD = Access(AccessKind.ADD)
DENSE = Access(AccessKind.DENSE, (-1,))
BATCHED_PRODUCT = Access(AccessKind.BATCHED_PRODUCT, (-2, -1))


class Division(NamedTuple):
    """A division of a tensor into `part_count` parts: the element of row-major index i is in i // stride % part_count.

    Unlike an axis number, it is invariant under reshaping.
    """

    part_count: int
    stride: int

    @classmethod
    def from_axis(cls, shape: Shape, axis: int) -> Division:
        return cls(shape[axis], math.prod(shape[axis:][1:])) if shape[axis] > 1 else UNDIVIDED

    def find_axis(self, shape: Shape) -> tuple[int, int] | None:
        """Return the negative index of the one axis that is divided and the stride along it, or None."""
        axis_stride = 1
        for axis in range(-1, -len(shape) - 1, -1):
            if self.stride % axis_stride == 0 and axis_stride * shape[axis] % (self.stride * self.part_count) == 0:
                return axis, self.stride // axis_stride
            axis_stride *= shape[axis]
        return None


UNDIVIDED = Division(1, 1)


@lru_cache(maxsize=4096)
def map_division(
    access: Access, division: Division, source: Shape, target: Shape, is_backward: bool
) -> Division | None:
    """Return the division of `target` whose parts correspond to those of `source`, or None if there is none.

    `source` is an input of the operation and `target` an output, or the reverse if `is_backward`.
    """
    if access.kind in (AccessKind.UNKNOWN, AccessKind.WINDOW) or 0 in source or 0 in target:
        return None
    if access.kind is AccessKind.RESHAPE or division == UNDIVIDED:
        return division
    if access.axes and access.kind is not AccessKind.PERMUTE:
        if is_backward:
            source = _restore_axes(source, access.axes, len(target))
        else:
            target = _restore_axes(target, access.axes, len(source))
    if (location := division.find_axis(source)) is None:
        return None
    axis, stride = location
    if access.kind is AccessKind.PERMUTE:
        axis = access.axes[axis] if is_backward else access.axes.index(axis + len(source))
    elif axis in access.axes:
        if not (is_backward and access.kind is AccessKind.CHUNK):
            return None
    elif -axis > len(target) or source[axis] != target[axis]:
        return None
    return Division(division.part_count, stride * math.prod(target[axis:][1:]))


def _restore_axes(output_shape: Shape, axes: tuple[int, ...], input_rank: int) -> Shape:
    """Return `output_shape` with size 1 at each of `axes`, if a reduction or an index has removed them."""
    if len(output_shape) + len(axes) != input_rank:
        return output_shape
    sizes = iter(output_shape)
    return tuple(1 if axis in axes else next(sizes) for axis in range(-input_rank, 0))
