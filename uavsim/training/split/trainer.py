"""Trains a split model from a recipe, together with a baseline on a noiseless channel."""

import tomllib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from torch.optim import Optimizer

from uavsim.errors import add_error_context
from uavsim.io.weights import MODEL_FILE_NAME, NamedArrays
from uavsim.learning.loop import export_state, restore_state
from uavsim.learning.split.evaluation import OffloadRule
from uavsim.learning.split.fitting import SplitNetworkFitter
from uavsim.learning.split.model import SplitModel, SplitModelMetadata, compute_layer_costs
from uavsim.learning.split.networks import NOISELESS_CHANNEL
from uavsim.learning.split.series import read_series
from uavsim.learning.split.windows import split_series_chronologically
from uavsim.models import ModelProfile
from uavsim.models.files import write_model_profile
from uavsim.results import write_csv
from uavsim.training.split import report
from uavsim.training.split.options import ComsplitConfig
lazy from uavsim.training.split.plots import draw_evaluation


class ComsplitTrainer:
    """Trains a forecasting network that is split between devices and a server, through a lossy channel (COMSPLIT).

    The server receives (z + w) ⊙ q for the code z, Gaussian noise w and an erasure mask q. The loss is the sum of the
    server's and the exit's mean squared errors, or λ and 1 − λ times them. Training excludes windows whose target
    differs from the series' level by over five times the 99th percentile; validation and test keep them.

    All scales come from the training split. The validation split selects the round to keep, and fits the offloading
    rule: a device sends if the server's error in the present channel state is at least 3% below the exit's. `align =
    "order"` is for unrelated series only, since it can leak future values to the server.
    """

    Options = ComsplitConfig

    def __init__(self, options: ComsplitConfig, seed: int, steps: int) -> None:
        self._options, self._seed, self._step_count, self._step = options, seed, steps, 0
        spec = options.to_network_spec()
        paths = [device.file.path for device in options.resolve_device_configs() if device.file]
        with add_error_context("options"):
            series = [read_series(path, device.columns) for path, device in zip(paths, spec.devices, strict=True)]
            self.splits = split_series_chronologically(spec.devices, series, options.shares, options.align == "time")
        specs = {"ours": spec}
        if options.baseline and spec.training_channel != NOISELESS_CHANNEL:
            specs["clean_trained"] = replace(spec, training_channel=NOISELESS_CHANNEL)
        settings = {name: getattr(options, name) for name in ("batch_size", "learning_rate", "server_weight")}
        # `ours`, and `clean_trained` if `baseline` is set and the channel is not noiseless.
        self.fitters = {name: SplitNetworkFitter(specs[name], self.splits, seed, steps, **settings) for name in specs}

    def advance(self, until_step: int, seed: int) -> dict[str, float]:
        steps, self._step = range(self._step, until_step), until_step
        errors = {name: fitter.train_steps(steps, seed) for name, fitter in self.fitters.items()}
        return {"step": until_step, "server_error": errors["ours"][0], "exit_error": errors["ours"][1]}

    def state(self) -> NamedArrays:
        scores = np.array([fitter.best_score for fitter in self.fitters.values()])
        return export_state(self._get_components()) | {"step": np.array([self._step]), "best_scores": scores}

    def restore(self, state: NamedArrays) -> None:
        restore_state(self._get_components(), state)
        self._step = state["step"].item()
        for fitter, score in zip(self.fitters.values(), state["best_scores"].tolist(), strict=True):
            fitter.best_score = score

    def write(self, directory: Path, recipe: str) -> None:
        if self._step < self._step_count:
            return  # the model file needs the offloading rule, and fitting it takes as long as several rounds
        options, network = tomllib.loads(recipe)["options"], self.fitters["ours"].best_network
        files = tuple(device.get("file") or options["file"] for device in options["devices"] or [{}])
        preprocessing = tuple(series.preprocessing for series in self.splits.training.device_series)
        metadata = SplitModelMetadata(network.spec, preprocessing, self._options.align == "time", files, self._rule)
        SplitModel(network, metadata).write_file(directory / MODEL_FILE_NAME, recipe)
        for index in range(len(files)):
            name, costs = "costs" if len(files) == 1 else f"costs_{index}", compute_layer_costs(network, index)
            profile = ModelProfile(name, costs.input_bits, (*costs.edge_layers, *costs.server_layers))
            write_model_profile(directory / f"{name}.json", profile)

    def evaluate(self, directory: Path) -> dict[str, Any]:
        networks = {name: fitter.best_network for name, fitter in self.fitters.items()}
        if self._options.baseline:
            networks.setdefault("clean_trained", networks["ours"])
        error_table = report.build_error_table(networks, self._rule, self.splits.test, self._seed)
        write_csv(directory / "evaluation.csv", error_table)
        write_csv(directory / "series.csv", report.build_series_table(self.splits.test.device_series))
        write_csv(directory / "rule.csv", report.build_rule_table(self._rule))
        outlier_count = len(self.splits.training) - len(self.fitters["ours"].samples)
        return report.build_summary(self.splits, outlier_count, error_table)

    def draw(self, directory: Path) -> None:
        draw_evaluation(directory)

    @cached_property
    def _rule(self) -> OffloadRule:
        network = self.fitters["ours"].best_network
        return OffloadRule.from_validation_samples(network, self.splits.validation, self._seed)

    def _get_components(self) -> dict[str, nn.Module | Optimizer]:
        components: dict[str, nn.Module | Optimizer] = {}
        for name, fitter in self.fitters.items():
            components |= {f"{name}.network": fitter.network, f"{name}.best": fitter.best_network}
            components[f"{name}.optimiser"] = fitter.optimiser
        return components
