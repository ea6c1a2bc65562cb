"""A user-defined loss model from `radio.losses`."""

import numpy as np

from uavsim.arrays import Floats
from uavsim.errors import InputError
from uavsim.io.input_files import InputFile
from uavsim.world.channel.paths import Paths


class CustomLoss:
    """Calls the user's function, and rejects a return value that would silently corrupt the link rates."""

    def __init__(self, source_file: InputFile) -> None:
        self._source_file, self._loss_function = source_file, source_file.load_member()

    def __call__(self, paths: Paths) -> Floats:
        paths.distance_m.setflags(write=False)
        result = self._loss_function(paths)
        try:
            loss_db = np.asarray(result)
        except ValueError:  # ragged rows
            loss_db = np.asarray(None)
        if loss_db.dtype.kind not in "iuf" or loss_db.shape not in ((), (len(paths),), (2, len(paths))):
            actual = f"{loss_db.dtype} of shape {loss_db.shape}" if loss_db.ndim else f"{result!r:.60}"
            reason = f"{actual} for {len(paths)} paths. Return a loss in dB for each path, or two rows of losses."
        elif not (loss_db > -np.inf).all():
            reason = f"NaN or -inf at {paths.time_s:g} s. Return a loss in dB, or inf for no link."
        else:
            return loss_db.astype(np.float64)
        raise InputError(f"{self._source_file.member_name} returned {reason}", "radio.losses", self._source_file.path)
