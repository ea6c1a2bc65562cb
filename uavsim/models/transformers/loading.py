"""Loading of a language model from a built-in name, a `config.json` or the directory that has one."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import RootModel

from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.io.documents import read_json
from uavsim.io.input_files import InputFile, resolve_path
from uavsim.models.transformers.builtin import BUILTIN_TRANSFORMERS
from uavsim.models.transformers.config_table import ConfigTable
from uavsim.models.transformers.parsing import parse_architecture
from uavsim.models.transformers.transformer import Transformer
from uavsim.models.transformers.widths import resolve_widths

MAX_CONFIG_BYTES = 10**7
CONFIG_FILENAME = "config.json"


class _JsonObject(RootModel[dict[str, Any]], defer_build=True):
    pass


def resolve_transformer_source(reference: object) -> str | InputFile:
    """Return the built-in name that `reference` spells, or else the config file at that path or in that directory."""
    if isinstance(reference, InputFile):
        return reference
    if not isinstance(reference, str | PathLike):
        raise InputError(f"must be a built-in name or the path of a config.json, in quotes, not {reference!r:.60}.")
    if isinstance(reference, str) and reference.lower() in BUILTIN_TRANSFORMERS:
        return reference.lower()
    path = resolve_path(reference)
    if path.is_dir():
        return InputFile.from_reference(path / CONFIG_FILENAME)
    if path.is_file() or path.suffix.lower() == ".json":
        return InputFile.from_reference(path)
    reason = f'"{reference!s:.200}" is neither a built-in language model, nor a local config.json or its directory.'
    raise InputError(f"{reason} {format_suggestion(path.name, BUILTIN_TRANSFORMERS)}")


def is_transformer_config(path: Path) -> bool:
    """Return whether `path` has a Hugging Face config, rather than layer costs or something else."""
    try:
        keys = _read_config(InputFile(path)).keys()
    except InputError:  # the reader of either format reports the error
        return path.name == CONFIG_FILENAME
    return "input_bits" not in keys and not keys.isdisjoint(("model_type", "architectures", "vocab_size"))


def load_transformer(
    source: str | PathLike[str] | InputFile | Mapping[str, Any],
    *,
    weight_bits: float | None = None,
    activation_bits: float | None = None,
    kv_bits: float | None = None,
) -> Transformer:
    """Return the model of `source`: a built-in name, a `config.json`, its directory, or its contents as a dictionary.

    Each width defaults to the config's `dtype`, and that of the blocks' matrices to its `quantization_config`.
    Raise InputError for an architecture that cannot be costed exactly.
    """
    reference = source if isinstance(source, Mapping) else resolve_transformer_source(source)
    with add_error_context(file=reference if isinstance(reference, InputFile) else None):
        config = _read_config(reference)
        architecture = parse_architecture(config)
        widths = resolve_widths(config, weight_bits, activation_bits, kv_bits)
    return Transformer(reference if isinstance(reference, str) else config["model_type"], architecture, widths)


def _read_config(reference: str | InputFile | Mapping[str, Any]) -> ConfigTable:
    if isinstance(reference, InputFile):
        hint = "Give the model's config.json, not its weights."
        return ConfigTable(read_json(reference.path, _JsonObject, MAX_CONFIG_BYTES, hint).root)
    return ConfigTable(BUILTIN_TRANSFORMERS[reference] if isinstance(reference, str) else reference)
