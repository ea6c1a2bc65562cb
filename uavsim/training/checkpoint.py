"""The state of a training run after a round, stored in one safetensors file."""

from pathlib import Path
from typing import NamedTuple

from uavsim.errors import InputError
from uavsim.io.weights import NamedArrays, read_weights, write_weights

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"


class Checkpoint(NamedTuple):
    fingerprint: str  # the hash of the recipe's settings and input files
    learning_curve: list[dict[str, float]]  # one row per completed round
    trainer_state: NamedArrays


def write_checkpoint(directory: Path, checkpoint: Checkpoint) -> None:
    header = {"fingerprint": checkpoint.fingerprint, "curve": checkpoint.learning_curve}
    write_weights(directory / CHECKPOINT_FILE_NAME, "checkpoint", header, checkpoint.trainer_state)


def read_checkpoint(directory: Path) -> Checkpoint:
    try:
        header, trainer_state = read_weights(directory / CHECKPOINT_FILE_NAME, "checkpoint")
    except InputError as error:
        raise InputError(f"{error.reason} Add --force to restart the training.", file=error.file) from None
    return Checkpoint(header["fingerprint"], header["curve"], trainer_state)
