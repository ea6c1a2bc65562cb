"""The cost model of decoder-only language models, from a Hugging Face `config.json` or a built-in name."""

from uavsim.models.transformers.architecture import Architecture
from uavsim.models.transformers.builtin import BUILTIN_TRANSFORMERS
from uavsim.models.transformers.costs import HostSpeed, PartCost, StepLoad
from uavsim.models.transformers.loading import load_transformer
from uavsim.models.transformers.transformer import TOKEN_BITS, Transformer
from uavsim.models.transformers.widths import FORMAT_BITS, ValueWidths

__all__ = [
    "BUILTIN_TRANSFORMERS",
    "FORMAT_BITS",
    "TOKEN_BITS",
    "Architecture",
    "HostSpeed",
    "PartCost",
    "StepLoad",
    "Transformer",
    "ValueWidths",
    "load_transformer",
]
