"""The JSON format of a model profile, which `uavsim profile --json` prints and problem files embed."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from uavsim.errors import InputError, add_error_context
from uavsim.io.documents import read_json
from uavsim.models.geometry import LayerGeometry
from uavsim.models.model_profile import MAX_EXACT_INTEGER, MAX_LAYER_COUNT, Layer, ModelProfile

MAX_FILE_BYTES = 10**8
# Accepts integral floats, because scripts often write 1e9 for 1000000000.
INTEGRAL_FLOAT_TO_INT = BeforeValidator(lambda value: int(value) if type(value) is float and value % 1 == 0 else value)
NonNegativeInteger = Annotated[int, Field(strict=True, ge=0, le=MAX_EXACT_INTEGER), INTEGRAL_FLOAT_TO_INT]
NonNegativeFloat = Annotated[float, Field(strict=True, ge=0, le=1e18)]


class ClosedSchema(BaseModel, extra="forbid", defer_build=True):
    """A JSON object in which an unknown field is an error."""


class _LayerEntry(ClosedSchema):
    memory_bytes: NonNegativeInteger
    macs: NonNegativeInteger
    output_bits: NonNegativeInteger
    name: str = ""
    parameters: NonNegativeInteger | None = None
    geometry: LayerGeometry | None = None


class ModelProfileFile(BaseModel, defer_build=True):
    """The layer costs of a model. Other fields, such as the totals that `uavsim profile` prints, are ignored."""

    input_bits: NonNegativeInteger
    layers: Annotated[list[_LayerEntry], Field(min_length=1, max_length=MAX_LAYER_COUNT)]
    value_bits: list[Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]] = Field(default_factory=list)

    def to_profile(self, name: str) -> ModelProfile:
        layers = tuple(Layer(**vars(layer)) for layer in self.layers)
        if len(self.value_bits) not in (0, len(layers)):
            reason = f"has {len(self.value_bits)} entries for {len(layers)} layers. Give one per layer, or remove it."
            raise InputError(reason, "value_bits")
        profile = ModelProfile(name, self.input_bits, layers, value_bits=tuple(self.value_bits))
        profile.check_geometry()
        return profile


def read_model_profile(path: Path, name: str) -> ModelProfile:
    with add_error_context(file=path):
        return read_json(path, ModelProfileFile, MAX_FILE_BYTES, "Keep only input_bits and layers.").to_profile(name)


def write_model_profile(path: Path, profile: ModelProfile) -> None:
    """Write the input size and the layers of `profile` in the format that `read_model_profile` reads."""
    layers = [{key: value for key, value in asdict(layer).items() if value is not None} for layer in profile.layers]
    document = {"input_bits": profile.input_bits, "layers": layers}
    path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
