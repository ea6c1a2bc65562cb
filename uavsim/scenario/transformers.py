"""The keys that select a language model and the sizes of its values."""

from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from uavsim.errors import InputError, add_error_context
from uavsim.io.input_files import InputFile
from uavsim.models.transformers import FORMAT_BITS, Transformer, load_transformer
from uavsim.models.transformers.loading import resolve_transformer_source
from uavsim.scenario import units
from uavsim.scenario.config_model import IDENTITY_SERIALIZER, ConfigModel, define_key


def parse_value_width(value: object) -> float:
    """Return the mean bits per value of a size, such as "4.5 bit", or of a format's name."""
    if (name := str(value).strip().lower()) in FORMAT_BITS:
        return FORMAT_BITS[name]
    if name[:1].isalpha():
        hint = f'Give a size, as in "4.5 bit", or one of: {", ".join(FORMAT_BITS)}.'
        raise InputError(f'"{value!s:.60}" is not a known format. {hint}')
    if not 1 <= (bits := units.DATA_SIZE.parse_quantity(value)) <= units.MAX_BIT_WIDTH:
        raise InputError(f'must be from 1 to {units.MAX_BIT_WIDTH} bits, such as "8 bit", not "{value}".')
    return bits


ValueWidth = Annotated[float, BeforeValidator(parse_value_width), PlainSerializer(lambda bits: f"{bits:.15g} bit")]


class TransformerConfig(ConfigModel):
    """A table with a language model."""

    model: Annotated[str | InputFile, PlainValidator(resolve_transformer_source), IDENTITY_SERIALIZER] = define_key(
        doc="A [built-in language model](../how-to/transformers.md), a Hugging Face `config.json`, or its directory"
    )
    weight_bits: ValueWidth | None = define_key(
        None, "weight_width", doc='Size of a weight, as in "8 bit" or "q4_0". Default: the config\'s'
    )
    activation_bits: ValueWidth | None = define_key(
        None, "activation_width", doc="Size of an activation that is sent. Default: the config's data type"
    )
    kv_bits: ValueWidth | None = define_key(
        None, "kv_width", doc="Size of a value in the KV cache. Default: the config's data type"
    )

    def load_transformer(self) -> Transformer:
        """Return the cost model, or raise InputError for an architecture that cannot be costed exactly."""
        with add_error_context("model"):
            return load_transformer(
                self.model, weight_bits=self.weight_bits, activation_bits=self.activation_bits, kv_bits=self.kv_bits
            )
