"""A trained network with its preprocessing: its model file and its predictions."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter
from torch import Tensor
lazy import pandas as pd

from uavsim.errors import InputError
from uavsim.io.weights import read_weights, write_weights
from uavsim.learning.loop import export_state, restore_state, use_evaluation_mode
from uavsim.learning.sensing.backbone import DeepSense, DeepSenseArchitecture
from uavsim.learning.sensing.costs import build_deepsense_profile
from uavsim.learning.sensing.rdeepsense import GaussianEstimate
from uavsim.learning.sensing.reader import RecordingColumns, read_recordings
from uavsim.learning.sensing.recordings import RecordingDataset
from uavsim.learning.sensing.windows import SensingPreprocessing, WindowDataset, extract_windows
from uavsim.models.files import write_model_profile

SENSING_MODEL_KINDS = ("deepsense", "deepiot", "rdeepsense", "sensegan", "staged")
_ARCHITECTURE_ADAPTER, _PREPROCESSING_ADAPTER = TypeAdapter(DeepSenseArchitecture), TypeAdapter(SensingPreprocessing)


def compute_network_outputs(network: torch.nn.Module, windows: WindowDataset) -> Tensor:
    """Return the outputs of `network` for all `windows`, in evaluation mode."""
    with use_evaluation_mode(network):
        return torch.cat([network(batch.spectra, batch.interval_mask) for batch in windows.iterate_batches()])


@dataclass(frozen=True)
class SensingModel:
    """A trained network, with the preprocessing that converts recordings to its inputs."""

    network: DeepSense
    preprocessing: SensingPreprocessing

    def predict(self, file: str | PathLike[str], stride: int | None = None, **columns: Any) -> pd.DataFrame:
        """Return predictions for a CSV or npz `file`, which needs this model's sensors but no labels.

        `stride` is in intervals; by default, windows do not overlap. `columns` are fields of RecordingColumns, such as
        `rate_hz`.
        """
        columns.setdefault("sensors", self.preprocessing.sensors)
        recordings = read_recordings(Path(file), RecordingColumns(**columns), include_ground_truth=False)
        actual_counts, expected_counts = tuple(map(len, recordings.sensors.values())), self.preprocessing.axis_counts
        if actual_counts != expected_counts:
            raise InputError(f"must have {expected_counts} columns to match the model, not {actual_counts}.", "sensors")
        if not len(windows := extract_windows(recordings, self.preprocessing, stride)):
            raise InputError(f"has no segment of {self.preprocessing.interval_s:g} s with all sensors.", file=file)
        return pd.DataFrame(self.build_prediction_columns(windows, recordings))

    def build_prediction_columns(
        self, windows: WindowDataset, recordings: RecordingDataset, *, include_ground_truth: bool = False
    ) -> dict[str, NDArray[Any]]:
        """Return result columns, with one row per window for classification and one per interval for regression."""
        preprocessing, outputs = self.preprocessing, compute_network_outputs(self.network, windows)
        names = np.array([entry.name for entry in recordings.entries], object)[windows.recording_indices.numpy()]
        if preprocessing.classes:
            classes, (confidences, labels) = np.array(preprocessing.classes, object), outputs.softmax(1).max(1)
            table = {"recording": names, "time_s": windows.times_s.numpy(), "answer": classes[labels.numpy()]}
            table["confidence"] = confidences.numpy()
            return table | ({"truth": classes[windows.labels.numpy()]} if include_ground_truth else {})
        window_indices, interval_indices = windows.interval_mask.nonzero().T
        times_s = windows.times_s[window_indices] + interval_indices.double() * preprocessing.interval_s
        table = {"recording": names[window_indices.numpy()], "time_s": times_s.numpy()}
        outputs = outputs[windows.interval_mask]
        values_by_prefix = {"estimated": preprocessing.destandardise_targets(outputs[:, : preprocessing.output_count])}
        if outputs.shape[1] > preprocessing.output_count:
            variance = GaussianEstimate.from_outputs(outputs).variance
            values_by_prefix["deviation"] = variance.sqrt() * preprocessing.target_std
        if include_ground_truth:
            values_by_prefix["true"] = preprocessing.destandardise_targets(windows.collect_interval_targets())
        for prefix, values in values_by_prefix.items():
            table |= {f"{prefix}_{name}": values[:, index].numpy() for index, name in enumerate(preprocessing.targets)}
        return table

    def write_files(self, path: Path, kind: str, **metadata: Any) -> None:
        """Write the weights and `metadata` to `path`, and the layer costs to `path` with the suffix .json."""
        header = {"shape": _ARCHITECTURE_ADAPTER.dump_python(self.network.architecture, by_alias=True)}
        header["framing"] = _PREPROCESSING_ADAPTER.dump_python(self.preprocessing, by_alias=True)
        write_weights(path, kind, header | metadata, export_state({"network": self.network}))
        profile = build_deepsense_profile(self.network, self.preprocessing.interval_count)
        write_model_profile(path.with_suffix(".json"), profile)

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read the `model.safetensors` of any sensing training. Raise InputError if the file is invalid."""
        header, arrays = read_weights(Path(path), *SENSING_MODEL_KINDS)
        try:
            with torch.device("meta"):  # allocate no memory until the header is known to match the stored arrays
                network = DeepSense(_ARCHITECTURE_ADAPTER.validate_python(header["shape"]))
            for name, tensor in network.state_dict().items():
                if arrays[f"network/{name}"].shape != tensor.shape:
                    raise ValueError(f"array {name} must have the shape {tuple(tensor.shape)}")
            restore_state({"network": network.to_empty(device="cpu")}, arrays)
            return cls(network.eval(), _PREPROCESSING_ADAPTER.validate_python(header["framing"]))
        except KeyError, IndexError, ValueError, RuntimeError:
            raise InputError("is corrupt, or is not a sensing model. Copy or train it again.", file=path) from None
