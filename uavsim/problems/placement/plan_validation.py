"""The rules of a well-formed plan. They depend on the model alone."""

import operator
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from uavsim.errors import format_suggestion
from uavsim.models import ModelProfile
from uavsim.problems.placement.plans import Block, Part, Plan, Span
from uavsim.problems.solving import InfeasibleError

type Share = tuple[Span | None, Span | None, Span | None]  # a Part without its host
WHOLE_SHARE: Share = (None, None, None)


class PlanError(InfeasibleError):
    """A plan is malformed, whatever the hosts have free."""


def format_layer(model: ModelProfile, layer: int) -> str:
    name = model.layers[layer].name
    return f"layer {layer}{f' ({name})' if name else ''} of {model.name}"


def resolve_model(model: ModelProfile, exit_name: str | None, variant_name: str | None) -> ModelProfile:
    """Return the exit or variant of `model` that a plan names, or `model`."""
    if exit_name is None:
        return model if variant_name is None else find_option(model, "variant", model.variants, variant_name)
    if variant_name is not None:
        raise PlanError(f'a plan has an exit or a variant, not both "{exit_name}" and "{variant_name}"')
    return find_option(model, "exit", model.exits, exit_name)


def find_option[T](model: ModelProfile, kind: str, options: Mapping[str, T], name: str) -> T:
    if not isinstance(name, str):
        raise PlanError(f"the {kind} must be a name, not {name!r:.60}")
    if name not in options:
        suggestion = format_suggestion(name, options) if options else "It has none"
        raise PlanError(f'{model.name} has no {kind} "{name}". {suggestion.removesuffix(".")}')
    return options[name]


def normalize_plan(plan: Plan) -> Plan:
    """Return `plan` with tuples for its sequences and Python integers for its indices, or raise PlanError."""
    blocks = []
    for index, block in enumerate(_check_items(plan.blocks, Block, "the blocks of a plan")):
        parts = _check_items(block.parts, Part, f"the parts of block {index}")
        try:
            stop, parts = convert_index(block.stop), tuple(map(_normalize_part, parts))
        except TypeError, ValueError:
            rule = "its stop and hosts must be integers, and its rows, columns and outputs (start, stop) or None"
            raise PlanError(f"block {index} is {block!r:.200}, but {rule}") from None
        if not isinstance(block.codec, str | None):
            raise PlanError(f"the codec of block {index} must be a name, not {block.codec!r:.60}")
        blocks.append(Block(stop, parts, block.codec))
    if not isinstance(plan.exit, str | None) or not isinstance(plan.variant, str | None):
        raise PlanError(f"the exit and the variant must be names, not {plan.exit!r:.60} and {plan.variant!r:.60}")
    return Plan(tuple(blocks), plan.exit, plan.variant)


def _check_items[T](items: Sequence[T], item_type: type[T], subject: str) -> Sequence[T]:
    if not isinstance(items, list | tuple) or not items or set(map(type, items)) != {item_type}:
        raise PlanError(f"{subject} must be a non-empty list of {item_type.__name__}, not {items!r:.80}")
    return items


def convert_index(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError
    return operator.index(value)


def convert_span(span: Span | range) -> Span:
    start, stop = (span.start, span.stop) if isinstance(span, range) and span.step == 1 else span
    return convert_index(start), convert_index(stop)


def _normalize_part(part: Part) -> Part:
    host, rows, columns, outputs = part
    is_strip = columns is outputs is None and type(rows) is tuple and len(rows) == 2
    if is_strip and rows and type(host) is type(rows[0]) is type(rows[1]) is int:  # the frequent case
        return part
    return Part(convert_index(host), *(None if span is None else convert_span(span) for span in part[1:]))


def check_blocks(model: ModelProfile, plan: Plan, host_count: int) -> None:
    """Raise PlanError unless the blocks of the normalized `plan` cover the layers of `model` on existing hosts."""
    start, layer_count = 0, len(model.layers)
    for index, (stop, parts, _) in enumerate(plan.blocks):
        if not start <= stop <= layer_count:
            raise PlanError(f"the stop of block {index} must be from {start} to {layer_count}, not {stop}")
        hosts = [part.host for part in parts]
        if min(hosts) < 0 or max(hosts) >= host_count:
            raise PlanError(f"the hosts of block {index} must be in the range 0 to {host_count - 1}, not {hosts}")
        if stop == start and (len(parts) > 1 or not parts[0].is_whole):
            raise PlanError(f"block {index} has no layers, so it must gather the whole tensor on one host")
        start = stop
    if start < layer_count:
        raise PlanError(f"no block covers {format_layer(model, start)}, which has {layer_count} layers")


def find_obstacle(model: ModelProfile, layer: int, *, is_shard: bool = False) -> str | None:
    """Return the reason why `layer` cannot be split into strips and tiles, or into shards. None means that it can."""
    if (geometry := model.geometry) is None:
        return "the model has only layer costs, and no tensor shapes"
    return geometry.get_shard_obstacle(layer) if is_shard else geometry.get_strip_obstacle(layer)


def check_splittable(model: ModelProfile, start: int, stop: int, *, is_shard: bool = False) -> None:
    for layer in range(start, stop):
        if obstacle := find_obstacle(model, layer, is_shard=is_shard):
            kind = "shards" if is_shard else "strips or tiles"
            raise PlanError(f"{format_layer(model, layer)} cannot be split into {kind}, because {obstacle}")


def check_shares(model: ModelProfile, start: int, stop: int, shares: Sequence[Share]) -> None:
    """Raise PlanError unless `shares` partition the output of the layers from `start` to `stop`."""
    layer_name = format_layer(model, stop - 1)
    if WHOLE_SHARE in shares:
        if len(shares) > 1:
            raise PlanError(f"the {len(shares)} parts of {layer_name} overlap, because one of them is the whole output")
        return
    is_shard = any(outputs for *_, outputs in shares)
    if is_shard and any(rows or columns for rows, columns, _ in shares):
        raise PlanError(f"the parts of {layer_name} must have either outputs, or rows and columns, but have both")
    check_splittable(model, start, stop, is_shard=is_shard)
    geometry = model.geometry
    assert geometry
    if is_shard:
        if stop - start > 1:
            raise PlanError(f"a block of shards must have one layer, but that of {layer_name} has {stop - start}")
        spans = [outputs for *_, outputs in shares if outputs]
        _check_partition(spans, geometry.unit_counts[start], f"the shards of {layer_name}", "outputs")
        return
    row_count, column_count = geometry.row_counts[stop], geometry.column_counts[stop]
    tiles = [(rows or (0, row_count), columns or (0, column_count)) for rows, columns, _ in shares]
    subject = f"the {'tiles' if any(columns for _, columns, _ in shares) else 'strips'} of {layer_name}"
    _check_bounds([columns for _, columns in tiles], column_count, subject, "columns")
    for left, right in pairwise(sorted({0, column_count}.union(*(columns for _, columns in tiles)))):
        spans = [rows for rows, columns in tiles if columns[0] <= left < columns[1]]
        axis = "rows" if right - left == column_count else f"columns [{left}, {right}) of rows"
        _check_partition(spans, row_count, subject, "rows", axis)


def _check_bounds(spans: list[Span], count: int, subject: str, axis: str) -> None:
    for start, stop in spans:
        if not 0 <= start < stop <= count:
            raise PlanError(f"{subject} need non-empty ranges of its {count} {axis}, not [{start}, {stop})")


def _check_partition(spans: list[Span], count: int, subject: str, axis: str, location: str = "") -> None:
    _check_bounds(spans, count, subject, axis)
    covered_count = 0
    for start, stop in [*sorted(spans), (count, count)]:
        if start > covered_count:
            raise PlanError(f"{subject} do not cover {location or axis} [{covered_count}, {start})")
        if start < covered_count:
            raise PlanError(f"{subject} overlap in {location or axis} [{start}, {min(stop, covered_count)})")
        covered_count = stop
