"""Arrays with a JSON header in one safetensors file: the format of every trained model and checkpoint."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from safetensors.numpy import save

from uavsim.errors import InputError, require_extra

FORMAT_VERSION = 1
MODEL_FILE_NAME = "model.safetensors"
type NamedArrays = dict[str, NDArray[Any]]


def write_weights(path: Path, kind: str, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write arrays and their metadata as a safetensors file, which `read_weights` reads."""
    header_json = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **header})
    contiguous_arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    path.write_bytes(save(contiguous_arrays, {"uavsim": header_json}))


def read_weights(path: Path, *kinds: str) -> tuple[dict[str, Any], NamedArrays]:
    """Return the header and the arrays. Raise InputError if the file's kind is not among `kinds`."""
    with require_extra("torch", f"a file of {' or '.join(kinds)}"):
        from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as file:
            header = json.loads((file.metadata() or {})["uavsim"])
            if header["format_version"] > FORMAT_VERSION:
                versions = f"format version {header['format_version']}; the latest supported is {FORMAT_VERSION}"
                raise InputError(f"was written by a newer uavsim ({versions}). Upgrade uavsim.", file=path)
            if header["kind"] not in kinds:
                raise InputError(f"has kind {header['kind']}, but must have kind {' or '.join(kinds)}.", file=path)
            return header, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError, OSError, KeyError, TypeError, json.JSONDecodeError:
        reason = "is corrupt, or was not written by `uavsim train`. Copy it again, or retrain the model."
        raise InputError(reason, file=path) from None
