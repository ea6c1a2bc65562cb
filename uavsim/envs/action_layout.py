"""Flat action spaces, which stable-baselines3 requires: a Box or a MultiDiscrete, as a sequence of blocks."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from uavsim.arrays import Bools, Floats, Ints
from uavsim.errors import ControllerError
from uavsim.jit import compiled

LEVEL_COUNT = 5  # a discrete value is one of −1, −0.5, 0, 0.5 and 1


class ValueBlock(NamedTuple):
    """`width` entries for each of `owners`. An entry from −1 to 1 is mapped linearly from `lower` to `upper`."""

    name: str
    owners: Sequence[str]  # for error messages, with "{}" for the index of the row
    width: int = 1
    lower: Floats | float = 0.0  # broadcast to row × entry
    upper: Floats | float = 1.0


class ChoiceBlock(NamedTuple):
    """One of `width` alternatives for each of `owners`. A Box has a score for each, and the highest score wins."""

    name: str
    owners: Sequence[str]
    width: int


class UnitBox(spaces.Box):
    """A Box from −1 to 1. It samples the same values as Box, whose general method takes a fifth of a step's time."""

    def sample(self, mask: None = None, probability: None = None) -> NDArray[Any]:
        return self.np_random.uniform(-1, 1, self.shape).astype(np.float32)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (spaces.Box,), vars(self)  # so that a saved policy loads without uavsim


class ActionLayout:
    """An action has `value_blocks`, then `choice_blocks`. The `row_count` actions of one step are decoded together."""

    def __init__(
        self, value_blocks: list[ValueBlock], choice_blocks: list[ChoiceBlock], is_discrete: bool, row_count: int = 1
    ) -> None:
        self._is_discrete, self.row_count = is_discrete, row_count
        self._blocks = [(block.name, block.owners, block.width) for block in value_blocks]
        self._blocks += [(name, owners, 1 if is_discrete else width) for name, owners, width in choice_blocks]
        self.size = sum(len(owners) * width for _, owners, width in self._blocks)
        value_counts = [len(block.owners) * block.width for block in value_blocks]
        self._value_slices = _build_slices(value_blocks, value_counts)
        self._choice_slices = _build_slices(choice_blocks, [len(block.owners) for block in choice_blocks])
        self._widths = np.array([block.width for block in choice_blocks for _ in block.owners], np.int64)
        self._counts = [LEVEL_COUNT] * sum(value_counts) + self._widths.tolist()
        self._bounds = np.zeros((2, row_count, sum(value_counts)))
        for block, entries in zip(value_blocks, self._value_slices.values(), strict=True):
            self._bounds[0, :, entries], self._bounds[1, :, entries] = block.lower, block.upper

    def create_space(self, repeat_count: int = 1) -> spaces.Space[Any]:
        """Return a new space of `repeat_count` concatenated actions."""
        if self._is_discrete:
            return spaces.MultiDiscrete(self._counts * repeat_count)
        return UnitBox(-1, 1, (self.size * repeat_count,), np.float32)

    def convert_action(self, action: Any, row: int = 0) -> Floats:
        """Return `action` as a flat array, or raise ControllerError if it has the wrong shape."""
        try:
            array = np.asarray(action.tolist() if hasattr(action, "detach") else action, np.float64)
        except TypeError, ValueError:
            raise ControllerError(self._describe_shape(f"{action!r:.60}", row)) from None
        _, owners, width = self._blocks[0]  # a single block may have a row for each owner, such as UAV × 3 velocities
        if array.size != self.size or array.shape not in ((self.size,), (len(owners), width)):
            raise ControllerError(self._describe_shape(array.shape or repr(action), row))
        return array.ravel()

    def decode_actions(self, actions: Floats) -> dict[str, NDArray[Any]]:
        """Return each block's values or choices by row and entry, from the concatenated rows of `convert_action`."""
        values, choices = np.empty(self._bounds.shape[1:]), np.empty((self.row_count, len(self._widths)), np.int64)
        if (index := _decode_rows(actions, self._is_discrete, self._bounds, self._widths, values, choices)) >= 0:
            raise ControllerError(self._describe_entry(*divmod(index, self.size), actions.item(index)))
        arrays: dict[str, NDArray[Any]] = {name: values[:, entries] for name, entries in self._value_slices.items()}
        return arrays | {name: choices[:, entries] for name, entries in self._choice_slices.items()}

    def join_masks(self, masks: dict[str, Bools]) -> Bools:
        """Return, by row, a flag for each alternative of a MultiDiscrete or each entry of a Box."""
        value_count = self._bounds.shape[2] * (LEVEL_COUNT if self._is_discrete else 1)
        choice_masks = [masks[name].reshape(self.row_count, -1) for name in self._choice_slices]
        return np.hstack([np.ones((self.row_count, value_count), np.bool_), *choice_masks])

    def split_masks(self, masks: Bools) -> tuple[NDArray[np.int8], ...]:
        """Return rows of `join_masks` in the form that `MultiDiscrete.sample` takes."""
        bounds = list(pairwise(accumulate(self._counts, initial=0)))
        return tuple(row[start:stop] for row in masks.astype(np.int8) for start, stop in bounds)

    def _describe_shape(self, actual: object, row: int) -> str:
        contents = ", ".join(
            f"{len(owners) * width} for {name} of {' to '.join(dict.fromkeys([owners[0], owners[-1]]))}"
            for name, owners, width in self._blocks
        )
        return f"the action must have the shape ({self.size},), not {actual}: {contents.replace('{}', str(row))}"

    def _describe_entry(self, row: int, index: int, value: float) -> str:
        names = [f"{name} of {owner}" for name, owners, width in self._blocks for owner in owners for _ in range(width)]
        expected = f"an integer from 0 to {self._counts[index] - 1}" if self._is_discrete else "finite"
        actual = "NaN" if math.isnan(value) else f"{value:g}"
        return f"{names[index].format(row)} (entry {index} of the action) must be {expected}, not {actual}"


def _build_slices(blocks: Sequence[ValueBlock | ChoiceBlock], lengths: list[int]) -> dict[str, slice]:
    bounds = pairwise(accumulate(lengths, initial=0))
    return {block.name: slice(start, stop) for block, (start, stop) in zip(blocks, bounds, strict=True)}


@compiled.inline
def _is_valid(entry: float, is_discrete: bool, count: int) -> bool:
    return 0 <= entry < count and entry == int(entry) if is_discrete else math.isfinite(entry)


@compiled.entry_point
def _decode_rows(
    actions: Floats, is_discrete: bool, bounds: Floats, widths: Ints, values: Floats, choices: Ints
) -> int:
    """Fill `values` and `choices`. Return the index of the first invalid entry of `actions`, or −1."""
    index = 0
    for row in range(len(values)):
        for column in range(values.shape[1]):
            if not _is_valid(actions[index], is_discrete, LEVEL_COUNT):
                return index
            value = actions[index] * 2 / (LEVEL_COUNT - 1) - 1 if is_discrete else actions[index]
            lower, upper = bounds[0, row, column], bounds[1, row, column]
            values[row, column] = (lower + upper) / 2 + value * ((upper - lower) / 2)
            index += 1
        for column in range(len(widths)):
            start = best = index
            for _ in range(1 if is_discrete else widths[column]):
                if not _is_valid(actions[index], is_discrete, widths[column]):
                    return index
                best = index if actions[index] > actions[best] else best
                index += 1
            choices[row, column] = int(actions[start]) if is_discrete else best - start
    return -1
