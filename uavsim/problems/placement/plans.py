"""A solver's answer for one request that forks and joins, or names a codec, an exit or a variant."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

type Span = tuple[int, int]  # from the first index to before the second


class Part(NamedTuple):
    """A host and its share of a block's output: `rows` (a strip) and `columns` (a tile), `outputs` (a shard) or all."""

    host: int
    rows: Span | None = None
    columns: Span | None = None
    outputs: Span | None = None

    @property
    def is_whole(self) -> bool:
        """Whether the host computes all of the block."""
        return self.rows is None and self.columns is None and self.outputs is None


class Block(NamedTuple):
    """The layers from the previous block's `stop` to before this one's. Without layers, it gathers on one host."""

    stop: int
    parts: tuple[Part, ...]
    codec: str | None = None  # applies to the tensors that other nodes send to the block


@dataclass(frozen=True)
class Plan:
    """Blocks that cover the layers of a request's model, or of its `exit` or `variant`. Plans compare by value."""

    blocks: tuple[Block, ...]
    exit: str | None = None
    variant: str | None = None

    def replace_host(self, block_index: int, part_index: int, host: int) -> Plan:
        """Return a copy in which `host` runs one part of one block."""
        blocks, parts = list(self.blocks), list(self.blocks[block_index].parts)
        parts[part_index] = parts[part_index]._replace(host=host)
        blocks[block_index] = blocks[block_index]._replace(parts=tuple(parts))
        return replace(self, blocks=tuple(blocks))

    def list_hosts(self) -> list[int] | None:
        """Return the equivalent host per layer, or None if there is none."""
        hosts: list[int] = []
        gather_host = None  # it is a detour unless the tensor is there already, or stays there
        for stop, (part, *other_parts), codec in self.blocks:
            if other_parts or not part.is_whole or codec is not None or gather_host not in (None, part.host):
                return None
            gather_host = part.host if stop == len(hosts) and hosts[-1:] != [part.host] else None
            hosts += [part.host] * (stop - len(hosts))
        return hosts if (gather_host, self.exit, self.variant) == (None, None, None) else None

    def as_dict(self) -> dict[str, Any]:
        """Return the plan as JSON values, without the fields that are None."""
        blocks = [
            _omit_none(stop=stop, codec=codec, parts=list(map(_convert_part, parts)))
            for stop, parts, codec in self.blocks
        ]
        return _omit_none(exit=self.exit, variant=self.variant, blocks=blocks)


def _convert_part(part: Part) -> dict[str, Any]:
    rows, columns, outputs = (span and list(span) for span in part[1:])
    return _omit_none(host=part.host, rows=rows, columns=columns, outputs=outputs)


def _omit_none(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
