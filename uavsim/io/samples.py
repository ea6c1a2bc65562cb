"""A network's input samples and their optional labels, from an npy, npz or safetensors file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.errors import InputError, add_error_context, require_extra
from uavsim.io.numpy_files import check_data_size, decode_one_hot, read_numpy_arrays

MAX_SAMPLE_BYTES = 4 * 10**9
_INPUT_NAMES = ("x", "x_test", "inputs", "images", "test_images", "samples", "features", "data", "arr_0")
_LABEL_NAMES = ("y", "y_test", "labels", "label", "test_labels", "targets", "arr_1")


class Samples(NamedTuple):
    inputs: NDArray[Any]  # by sample
    labels: NDArray[Any] | None  # by sample, a class index


def read_samples(path: Path) -> Samples:
    with add_error_context(file=path):
        return select_samples(_read_arrays(path))


def select_samples(arrays: Mapping[str, Any]) -> Samples:
    """Return the inputs and labels among `arrays`. A single array is the inputs, whatever its name."""
    arrays_by_name = {name.lower(): np.asarray(array) for name, array in arrays.items()}
    input_names, label_names = (list(arrays_by_name.keys() & names) for names in (_INPUT_NAMES, _LABEL_NAMES))
    is_ambiguous = (len(input_names), len(label_names)) != (1, 1) or "arr_2" in arrays_by_name
    if len(arrays) != 1 and is_ambiguous:
        raise InputError(f"must have one array, or inputs x and labels y. It has: {', '.join(arrays)[:200] or 'none'}.")
    inputs = arrays_by_name[next(iter(input_names or arrays_by_name))]
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or not inputs.size:
        reason = f"has inputs of shape {list(inputs.shape)} and type {inputs.dtype}."
        raise InputError(f"{reason} Save numbers, with one sample for each index of the first axis.")
    if not np.isfinite(inputs).all():
        raise InputError("has inputs that are NaN or infinite. Remove those samples.")
    if len(arrays) == 1:
        return Samples(inputs, None)
    labels = decode_one_hot(arrays_by_name[label_names[0]])
    if labels.shape not in ((len(inputs),), (len(inputs), 1)) or labels.dtype.kind not in "biuf":
        reason = f"has {len(inputs):,} inputs, and labels of shape {list(labels.shape)} and type {labels.dtype}."
        raise InputError(f"{reason} Save one class index for each input.")
    return Samples(inputs, labels.ravel())


def _read_arrays(path: Path) -> Mapping[str, Any]:
    if (suffix := path.suffix.lower()) not in (".npy", ".npz", ".safetensors"):
        raise InputError("is not an npy, npz or safetensors file. Save the samples with numpy.save or numpy.savez.")
    if suffix != ".safetensors":
        return read_numpy_arrays(path, MAX_SAMPLE_BYTES, "Save numeric arrays of one shape.")
    check_data_size(path.stat().st_size, MAX_SAMPLE_BYTES)
    with require_extra("torch", "A safetensors file"):
        from safetensors import SafetensorError
        from safetensors.numpy import load_file
    try:
        return load_file(path)
    except (SafetensorError, TypeError) as error:
        raise InputError(f"cannot be read: {error}. Save it again, as float32.") from None
