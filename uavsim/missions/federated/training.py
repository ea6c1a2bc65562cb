"""FedAvg on the samples that the UAVs own. This module imports torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uavsim.arrays import Ints
from uavsim.errors import InputError
from uavsim.io.weights import MODEL_FILE_NAME, NamedArrays, write_weights
from uavsim.learning.federated.fedavg import FedAvg, LocalSgdParameters
from uavsim.learning.federated.files import LabelledDataset
from uavsim.missions.federated.config import FederatedMissionConfig
from uavsim.results import ResultTable, RunResult
from uavsim.scenario import Scenario
from uavsim.world.random_streams import RandomStream, create_rng


@dataclass(frozen=True)
class FederatedRunResult(RunResult):
    """A run's result, with the global model after its last completed round."""

    layer_widths: tuple[int, ...] = ()
    class_names: tuple[str, ...] = ()
    weights: NamedArrays = field(default_factory=dict, repr=False)

    def write_files(self, directory: Path) -> None:
        header = {"layers": self.layer_widths, "classes": self.class_names}
        write_weights(directory / MODEL_FILE_NAME, "fedavg", header, self.weights)
        super().write_files(directory)


class FederatedTrainer:
    """Trains the global model. Each UAV has its own RNG, so its batches are independent of other UAVs' failures."""

    def __init__(
        self, config: FederatedMissionConfig, train: LabelledDataset, test: LabelledDataset, uav_count: int, seed: int
    ) -> None:
        model_rng, *self._uav_rngs = (create_rng(seed, RandomStream.LEARNING, index) for index in range(1 + uav_count))
        sgd = LocalSgdParameters(config.local_epochs, config.batch_size, config.learning_rate, config.momentum)
        self._model = FedAvg(config.layers, train, test, sgd, int(model_rng.integers(2**63)), config.standardise)
        self._config, self._class_names = config, train.class_names

    def train_round(self, sample_ids_by_uav: Mapping[int, Ints]) -> tuple[float, float]:
        """Train and average the updates of the given UAVs. Return the training loss and the new test accuracy."""
        seeds = [int(rng.integers(2**63)) for rng in self._uav_rngs]
        try:
            loss = self._model.train_round([(sample_ids, seeds[uav]) for uav, sample_ids in sample_ids_by_uav.items()])
        except FloatingPointError:
            reason = f"is {self._config.learning_rate:g}, and training diverged. Decrease it."
            raise InputError(reason, "federated.learning_rate") from None
        return loss, self._model.compute_test_accuracy()

    def build_result(self, scenario: Scenario, summary: dict[str, Any], tables: dict[str, ResultTable]) -> RunResult:
        summary, weights = summary | {"files": [MODEL_FILE_NAME]}, self._model.export_weights()
        return FederatedRunResult(
            scenario, summary, tables, layer_widths=self._config.layers, class_names=self._class_names, weights=weights
        )
