"""The arrays of npy and npz files. Nothing is unpickled."""

import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from uavsim.errors import InputError


def read_numpy_arrays(
    path: Path, max_bytes: int, pickle_hint: str, select_names: Callable[[list[str]], Iterable[str]] = list
) -> dict[str, NDArray[Any]]:
    """Return the arrays by name. That of an npy file is `x`. `pickle_hint` tells how to save them without objects.

    `select_names` receives the names in an npz file, and returns those to read.
    """
    suffix = "npy" if path.suffix.lower() == ".npy" else "npz"
    try:
        with np.errstate(invalid="raise"), path.open("rb") as file:
            if suffix == "npy":
                check_data_size(path.stat().st_size, max_bytes)
                return {"x": npy_format.read_array(file, allow_pickle=False)}
            with zipfile.ZipFile(file) as archive, np.load(path, allow_pickle=False) as arrays:
                check_data_size(sum(member.file_size for member in archive.infolist()), max_bytes)
                return {name: np.asarray(arrays[name]) for name in select_names(arrays.files)}
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 - numpy and zipfile raise a dozen types for a corrupt header
        if str(error).startswith("Object arrays"):
            raise InputError(f"contains pickled Python objects, which are unsafe to load. {pickle_hint}") from None
        raise InputError(f"is corrupt, or is not an {suffix} file. Save it again with numpy.") from None


def check_data_size(size_bytes: int, max_bytes: int) -> None:
    """Raise InputError if a file's uncompressed `size_bytes` exceed `max_bytes`."""
    if size_bytes > max_bytes:
        raise InputError(f"has {size_bytes:,} B of data, but the limit is {max_bytes:,} B. Use fewer samples.")


def decode_one_hot(labels: NDArray[Any]) -> NDArray[Any]:
    """Return the class indices of one-hot rows, and any other `labels` unchanged."""
    is_matrix = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    is_one_hot = is_matrix and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()
    return np.asarray(labels.argmax(axis=1)) if is_one_hot else labels
