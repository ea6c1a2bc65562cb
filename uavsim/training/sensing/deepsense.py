"""The trainer of plain DeepSense, for classification or regression."""

from pathlib import Path
from typing import Any

import numpy as np

from uavsim.learning.sensing.model import SensingModel
from uavsim.results import CategoricalColumn, write_csv
from uavsim.training.sensing.base import SensingTrainer, score_network
from uavsim.training.sensing.dead_reckoning import evaluate_dead_reckoning
lazy from uavsim.training.plots import write_training_plot
lazy from uavsim.training.sensing import plots


class DeepSenseTrainer(SensingTrainer):
    """Trains DeepSense (Yao et al. 2017) to classify windows, or to estimate `targets` for each interval.

    Each interval of each axis becomes a spectrum. Convolutions run on each sensor and then across sensors, and GRUs run
    over the intervals. For `targets`, batch norm's statistics are frozen after a fifth of the steps.

    The authors' network, of 516,150 parameters for two sensors and six classes, costs ten times as much per step. It
    has `batch_size = 64`, `learning_rate = 0.0001`, `schedule = "constant"`, `betas = [0.5, 0.9]` and, in `network`: 64
    filters in all six layers, `merge_kernels = [8, 6, 4]`, `keep_sensor_axis = true`, `gru_units = [120, 120]`,
    `filter_dropout = 0.2` and `gru_dropout = 0.5`.
    """

    kind = "deepsense"
    optimiser_key_format = "optimiser"

    def build_networks(self) -> None:
        self.network = self.create_network()
        self.register_module("network", self.network)

    def train_steps(self, steps: range) -> dict[str, float]:
        loss = self.train_supervised("network", steps)
        return {"loss": loss, f"validation_{self.score_name}": score_network(self.network, self.data.validation)}

    def evaluate(self, directory: Path) -> dict[str, Any]:
        data, targets, model = self.data, self.preprocessing.targets, SensingModel(self.network, self.preprocessing)
        table = model.build_prediction_columns(data.test, data.recordings["test"], include_ground_truth=True)
        text_names = [name for name, column in table.items() if column.dtype == object]
        text_columns = {name: CategoricalColumn.from_values(table[name]) for name in text_names}
        write_csv(directory / "predictions.csv", table | text_columns)
        summary = self.build_base_summary() | {self.score_name: score_network(self.network, data.test)}
        for name in targets:
            summary[f"mae_{name}"] = float(np.abs(table[f"estimated_{name}"] - table[f"true_{name}"]).mean())
        if targets and data.motions:
            estimates = np.column_stack([table[f"estimated_{name}"] for name in targets])
            summary |= evaluate_dead_reckoning(data, estimates, table["recording"], directory / "tracks.csv")
        return summary

    def draw(self, directory: Path) -> None:
        plot = plots.plot_confusion_matrix if self.preprocessing.classes else plots.plot_regression_estimates
        write_training_plot(plot, directory, "predictions", is_synthetic=bool(self.data.motions))
        if (directory / "tracks.csv").is_file():
            write_training_plot(plots.plot_tracks, directory, "tracks")
