"""Policy files in the safetensors format, which stores arrays and text but no executable code."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavsim.problems import InputError, read_weights, write_weights

type Float32Array = NDArray[np.float32]


class ActorPolicy(NamedTuple):
    layers: list[tuple[Float32Array, Float32Array]]  # the (weight, bias) of each linear layer of the actor
    metadata: dict[str, Any]  # the problem dimensions that the policy requires, if any

    def compute_logits(self, inputs: Float32Array, activation: Callable[[Any], Any]) -> Float32Array:
        """Run the forward pass in numpy, which loads faster than torch and is several times faster at these sizes."""
        for weight, bias in self.layers[:-1]:
            inputs = activation(inputs @ weight + bias)
        weight, bias = self.layers[-1]
        return inputs @ weight + bias


def write_policy(path: Path, kind: str, policy: ActorPolicy, recipe_text: str) -> None:
    arrays: dict[str, Float32Array] = {}
    for index, (weight, bias) in enumerate(policy.layers):
        arrays |= {f"{index}.weight": weight, f"{index}.bias": bias}
    header = {"facts": policy.metadata, "recipe": recipe_text, "sha256": _compute_checksum(arrays, policy.metadata)}
    write_weights(path, kind, header, arrays)


def read_policy(path: Path, kind: str) -> ActorPolicy:
    header, arrays = read_weights(path, kind)
    name_pairs = [(f"{index}.weight", f"{index}.bias") for index in range(len(arrays) // 2)]
    is_complete = set(arrays) == {name for pair in name_pairs for name in pair} and "facts" in header
    if not is_complete or header.get("sha256") != _compute_checksum(arrays, header["facts"]):
        raise InputError("is corrupt: its weights do not match their checksum. Copy the file again.", file=path)
    return ActorPolicy([(arrays[weight], arrays[bias]) for weight, bias in name_pairs], header["facts"])


def _compute_checksum(arrays: Mapping[str, Float32Array], metadata: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(metadata).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
