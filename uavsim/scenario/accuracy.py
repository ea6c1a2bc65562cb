"""The `codecs` and `exits` of a model."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WrapSerializer, WrapValidator

from uavsim.errors import InputError, format_suggestion
from uavsim.io.input_files import InputFile
from uavsim.models import Codec, Exit, Layer
from uavsim.models.model_profile import MAX_LAYER_COUNT
from uavsim.scenario import units
from uavsim.scenario.compute import ComputeConfig
from uavsim.scenario.config_model import IDENTITY_SERIALIZER, ConfigModel, Count, NonEmptyString, define_key

MAX_OPTION_COUNT = 64  # of a model's codecs, of its exits and of its variants


def _parse_fraction(value: object) -> float:
    if type(value) is bool or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"must be a number from 0 to 1, not {value!r:.60}. Write 71.5% as 0.715.")
    return float(value)


def _build_by_cut_validator(parse: Callable[[object], float]) -> PlainValidator:
    """Return a validator of one number, or of a list with a number for each cut."""
    return PlainValidator(lambda value: tuple(map(parse, value)) if isinstance(value, list | tuple) else parse(value))


def _parse_ratio(value: object) -> float:
    if type(value) is bool or not isinstance(value, int | float) or not 0 < value <= 1:
        raise InputError(f"must be encoded size / original size, between 0 and 1, not {value!r:.60}. 4:1 is 0.25.")
    return value


def _parse_layer_reference(value: object) -> int | str:
    if isinstance(value, str) or type(value) is int:
        return value
    raise InputError(f"must be the index or name of a layer, not {value!r:.60}.")


Accuracy = Annotated[float, PlainValidator(_parse_fraction, json_schema_input_type=float)]
_Ratio = Annotated[float | tuple[float, ...], _build_by_cut_validator(_parse_ratio), IDENTITY_SERIALIZER]
_Loss = Annotated[float | tuple[float, ...], _build_by_cut_validator(_parse_fraction), IDENTITY_SERIALIZER]
_MacsPerValue = Annotated[float, BeforeValidator(units.MAC_COUNT.parse_non_negative), Field(le=1e9)]


class CodecConfig(ConfigModel):
    """A codec for the tensors that are sent across a cut. Cut k is the input of layer k."""

    width_bits: units.BitWidth | None = define_key(None, "width", doc="Size of a value after uniform quantisation")
    ratio: _Ratio | None = define_key(
        None, doc="Instead of `width`: the encoded size divided by the original size, or a list by cut"
    )
    encoding_macs: _MacsPerValue = define_key(
        0.0, "encoding_work", doc="The sender's MACs for each value", source="our choice"
    )
    decoding_macs: _MacsPerValue = define_key(
        0.0, "decoding_work", doc="The receiver's MACs for each value", source="our choice"
    )
    accuracy_loss: _Loss | None = define_key(
        None, doc="Accuracy lost at each cut that it encodes, or a list by cut. Default: unknown"
    )
    cuts: Annotated[tuple[Count, ...], Field(min_length=1, max_length=MAX_LAYER_COUNT)] | None = define_key(
        None, doc="The cuts at which it can be used. Default: all"
    )

    def get_ignored_keys(self) -> Mapping[str, str]:
        return {"ratio": "`width`"} if self.width_bits else {}

    def check_consistency(self) -> None:
        if not self.width_bits:
            self.require_keys("ratio", required_by="a codec without a `width`")

    def build_codec(self, layer_count: int) -> Codec:
        if self.cuts and max(self.cuts) >= layer_count:
            raise InputError(f"has the cut {max(self.cuts)}, but the cuts range from 0 to {layer_count - 1}.", "cuts")
        for key, values in (("ratio", self.ratio), ("accuracy_loss", self.accuracy_loss)):
            if isinstance(values, tuple) and len(values) != layer_count:
                reason = f"has {len(values)} entries, but the model has {layer_count} layers."
                raise InputError(f"{reason} Give one for the input of each layer, or a single number.", key)
        cuts = frozenset(self.cuts) if self.cuts else None
        return Codec(self.width_bits, self.ratio, self.encoding_macs, self.decoding_macs, self.accuracy_loss, cuts)


class ExitConfig(ComputeConfig):
    """An early exit: a head that computes the result from the output of one of the model's layers."""

    flop_unit = units.FLOP_COUNT
    after: Annotated[int | str, PlainValidator(_parse_layer_reference), IDENTITY_SERIALIZER] = define_key(
        doc="The layer that the head follows: its name or index, as `uavsim profile` lists them"
    )
    macs: units.MacCount = define_key(0, "compute", doc="The MACs of the head", source="our choice")
    memory_bytes: units.Bytes = define_key(0, "memory", doc="Size of the head's weights", source="our choice")
    output_bits: units.Bits | None = define_key(None, "output", doc="Size of the result. Default: the model's")
    accuracy: Accuracy | None = define_key(None, doc="The accuracy of its results. Default: unknown")

    def build_exit(self, name: str, layers: Sequence[Layer]) -> Exit:
        layer_names = [layer.name for layer in layers]
        if isinstance(self.after, str) and (not self.after or self.after not in layer_names):
            suggestion = format_suggestion(self.after, filter(None, layer_names)) if any(layer_names) else ""
            raise InputError(f'there is no layer "{self.after:.60}". {suggestion or "Use an index."}', "after")
        index = layer_names.index(self.after) if isinstance(self.after, str) else self.after
        if not 0 <= index < len(layers):
            raise InputError(f"there is no layer {index}. The layers range from 0 to {len(layers) - 1}.", "after")
        output_bits = layers[-1].output_bits if self.output_bits is None else self.output_bits
        return Exit(name, index + 1, Layer(self.memory_bytes, self.macs, output_bits, name), self.accuracy)


def _validate_exits(value: object, validate_tables: Any) -> Any:
    return InputFile.from_reference(value) if isinstance(value, str | PathLike | InputFile) else validate_tables(value)


_ExitTables = Annotated[dict[NonEmptyString, ExitConfig], Field(max_length=MAX_OPTION_COUNT)]
# The value is an InputFile instead of the tables if it names a file of predictions, as `staged.exits` does.
ExitsSource = Annotated[
    _ExitTables,
    WrapValidator(_validate_exits, json_schema_input_type=_ExitTables | str),
    WrapSerializer(lambda value, dump_tables: value if isinstance(value, InputFile) else dump_tables(value)),
]
