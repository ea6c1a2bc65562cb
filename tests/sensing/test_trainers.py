"""RDeepSense, early exits and SenseGAN: their components compared with closed forms, and their recipes end to end."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from support import train_and_interrupt
from torch.utils.flop_counter import FlopCounterMode

import uavsim
from uavsim.errors import InputError
from uavsim.learning.loop import TrainingObjective, optimise_objectives, use_evaluation_mode, use_torch_seed
from uavsim.learning.sensing.model import SensingModel, compute_network_outputs
from uavsim.learning.sensing.rdeepsense import CONFIDENCE_LEVELS, GaussianEstimate, fit_noise_variance
from uavsim.learning.sensing.sensegan import Discriminator, FeatureLabelPairs
from uavsim.learning.sensing.staged import compute_calibration_error, fit_temperature, read_staged
from uavsim.models import read_model_profile
from uavsim.training import check_recipe, train
from uavsim.training.sensing.rdeepsense import RDeepSenseTrainer
from uavsim.training.sensing.sensegan import SenseGanTrainer
from uavsim.training.sensing.staged import StagedTrainer

TRAINER_CLASSES = {"rdeepsense": RDeepSenseTrainer, "sensegan": SenseGanTrainer, "staged": StagedTrainer}


def make_recipe(kind, step_count=4, round_count=1, data=None, **options):
    task = "dead_reckoning" if kind == "rdeepsense" else "manoeuvres"
    data = {"synthetic": task, "flights": 36, "duration": 6, "intervals": 6, "stride": 2} | (data or {})
    network = {"sensor_filters": [6], "merge_filters": [4], "gru_units": [12]}
    default_options = {"data": data, "network": network, "batch_size": 16, "learning_rate": 0.02}
    default_options |= {"alphas": [0.5], "passes": 3} if kind == "rdeepsense" else {}
    return {"kind": kind, "steps": step_count, "rounds": round_count, "options": default_options | options}


def make_trainer(recipe):
    trainer_class = TRAINER_CLASSES[recipe["kind"]]
    return trainer_class(trainer_class.Options.model_validate(recipe["options"]), 0, recipe["steps"])


def train_sensegan(**options):
    """Run five training steps, and return the checkpoint state."""
    trainer = make_trainer(make_recipe("sensegan", step_count=5, **options))
    trainer.advance(5, 0)
    return trainer.state()


def sample_standard_normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_coverage_and_likelihood_match_normal_distribution():
    targets, ones = 3 + 2 * sample_standard_normal(50_000), torch.ones(50_000)
    calibrated_estimate = GaussianEstimate(3 * ones, 4 * ones)
    overconfident_estimate = GaussianEstimate(3 * ones, ones)
    assert calibrated_estimate.compute_coverage(targets) == pytest.approx(CONFIDENCE_LEVELS, abs=0.01)
    assert overconfident_estimate.compute_coverage(targets)[95] == pytest.approx(0.673, abs=0.01)  # P(|z| < 1.96 / 2)
    expected_area = 0.5 - 2 / math.pi * math.atan(0.5)
    assert overconfident_estimate.compute_miscalibration_area(targets) == pytest.approx(expected_area, abs=0.005)
    assert torch.allclose(calibrated_estimate.compute_nll(targets), -torch.distributions.Normal(3, 2).log_prob(targets))


@pytest.mark.parametrize(("alpha", "expected_variance"), [(0, 1.0), (0.5, 0.5), (0.75, 1 / 3)])
def test_larger_alpha_reduces_optimal_variance(alpha, expected_variance):
    """With errors of 1, the optimal variance v solves 2 alpha v² = (1 - alpha)(1 - v)."""
    variances = torch.linspace(0.05, 2, 2000)
    losses = GaussianEstimate(0 * variances, variances).compute_loss(torch.ones(2000), alpha)
    assert variances[losses.argmin()] == pytest.approx(expected_variance, abs=0.005)


def test_fitted_noise_equals_unexplained_variance():
    targets = sample_standard_normal(20_000, 2) * torch.tensor([1.0, 3.0])
    estimate = GaussianEstimate(0 * targets, torch.full_like(targets, 0.5))
    assert fit_noise_variance(estimate, targets) == pytest.approx([0.5, 8.5], rel=0.05)


def test_fitted_temperature_recovers_logit_scale():
    logits = 2 * sample_standard_normal(20_000, 4)
    with use_torch_seed(0):
        labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.03)


def test_calibration_error_matches_closed_form():
    confidences, is_correct = torch.tensor([0.95, 0.95, 0.55, 0.55]), torch.tensor([1, 0, 1, 1])
    assert compute_calibration_error(confidences, is_correct) == pytest.approx(0.45)


@pytest.mark.parametrize("exits", [[1, 4], ["sensors", "merge1"]])
def test_stage_costs_match_torch_flop_counter(exits):
    trainer = make_trainer(make_recipe("staged", exits=exits))
    network, batch = trainer.staged_network, trainer.data.test.build_batch(slice(1))
    with use_evaluation_mode(network), FlopCounterMode(display=False) as counter:
        network(batch.spectra, batch.interval_mask)
    profile = network.build_profile(6)
    assert len(profile.layers) == 3
    assert 2 * profile.macs == counter.get_total_flops()
    assert profile.parameters == sum(parameter.numel() for parameter in network.parameters())


def test_early_exits_are_independent_of_later_intervals():
    trainer = make_trainer(make_recipe("staged", exits=[1, 4]))
    network, batch = trainer.staged_network, trainer.data.test.build_batch(slice(5))
    perturbed_spectra = batch.spectra.clone()
    perturbed_spectra[:, 4:] += 1
    with use_evaluation_mode(network):
        logits = network(batch.spectra, batch.interval_mask)
        perturbed_logits = network(perturbed_spectra, batch.interval_mask)
    assert torch.equal(logits[:, :2], perturbed_logits[:, :2])
    assert not torch.allclose(logits[:, 2], perturbed_logits[:, 2])


def test_staged_training_output_runs_in_mission_and_reloads(tmp_path):
    recipe = make_recipe("staged", step_count=120)
    metrics = train(recipe, out=tmp_path).summary["evaluation"]
    assert metrics["stage3"]["accuracy"] > 0.5
    assert (tmp_path / "figures" / "exit_calibration.png").is_file()
    overrides = {"staged.exits": tmp_path / "exits.csv", "staged.stages": tmp_path / "stages.json"}
    summary = uavsim.run("staged_rescue", overrides=overrides | {"duration": 3, "staged.load": 0.02}).summary
    assert summary["by_stage"]["3"]["exit_accuracy"] == metrics["stage3"]["accuracy"]
    assert summary["mean_stages"] == 3
    network, _ = read_staged(tmp_path)
    confidences = network.compute_probabilities(compute_network_outputs(network, make_trainer(recipe).data.test))
    rows = pd.read_csv(tmp_path / "exits.csv").query("split == 'test'")
    assert rows.filter(like="confidence").to_numpy() == pytest.approx(confidences.amax(2).numpy(), abs=1e-4)


def test_rdeepsense_saves_best_calibrated_network(tmp_path):
    recipe = make_recipe("rdeepsense", step_count=60, alphas=[0.999], data={"flights": 60})
    metrics = train(recipe, out=tmp_path).summary["evaluation"]
    candidates = pd.read_csv(tmp_path / "alphas.csv")
    assert metrics["alpha"] == candidates["alpha"][candidates["miscalibration"].idxmin()] == 0
    assert metrics["rdeepsense"]["miscalibration"] < 0.15 < metrics["mc_dropout"]["miscalibration"]
    assert metrics["mc_dropout_noise"]["nll"] < metrics["mc_dropout"]["nll"]
    curves = pd.read_csv(tmp_path / "calibration.csv")
    assert (curves.diff().dropna() >= 0).all(axis=None)
    network, test_windows = SensingModel.read(tmp_path / "model.safetensors").network, make_trainer(recipe).data.test
    estimate = GaussianEstimate.from_outputs(compute_network_outputs(network, test_windows))
    assert estimate.compute_coverage(test_windows.build_batch().targets).numpy() == pytest.approx(curves["rdeepsense"])
    assert (tmp_path / "figures" / "calibration.pdf").is_file()


def test_discriminator_estimates_wasserstein_distance():
    labels, unit_shift = torch.ones(64, 1), torch.tensor([0.6, 0.8])
    with use_torch_seed(0):
        real_pairs, discriminator = FeatureLabelPairs(0.05 * torch.randn(64, 2), labels), Discriminator(2, 1)
        fake_pairs = FeatureLabelPairs(real_pairs.features + unit_shift, labels)
        optimiser = torch.optim.Adam(discriminator.parameters(), 0.003)
        objective = TrainingObjective(
            "discriminator", lambda *_: discriminator.compute_loss(real_pairs, fake_pairs), optimiser
        )
        optimise_objectives([objective], 1, 1, range(150))
    distance = (discriminator.score_pairs(real_pairs) - discriminator.score_pairs(fake_pairs)).mean().item()
    assert distance == pytest.approx(1 + 1 / (2 * 10), abs=0.1)  # the optimum for a gradient penalty weight of 10


def test_labelled_fraction_equals_fraction_of_recorded_time():
    trainer = make_trainer(make_recipe("sensegan", labelled=0.25, data={"stride": 1, "test": 1 / 6, "validation": 0}))
    point_indices = [index for start, end in trainer.labelled_windows.bounds.tolist() for index in range(start, end)]
    assert len(point_indices) == len(set(point_indices)) == len(trainer.data.train.signal) // 4
    assert trainer.labelled_windows.labels.bincount().tolist() == [5] * 6


def test_sensegan_is_independent_of_hidden_labels(monkeypatch):
    expected_state, build_networks = train_sensegan(), SenseGanTrainer.build_networks

    def build_networks_and_overwrite_labels(self):
        build_networks(self)
        self.data.train.labels[:] = 0
        self.data.validation.labels[:] = 0

    monkeypatch.setattr(SenseGanTrainer, "build_networks", build_networks_and_overwrite_labels)
    assert all(np.array_equal(expected_state[name], array) for name, array in train_sensegan().items())


def test_discriminator_weight_affects_classifier_but_not_baseline():
    states = [train_sensegan(discriminator_weight=weight) for weight in (0.0, 1.0)]
    assert np.array_equal(*(state["baseline/output.weight"] for state in states))
    assert not np.array_equal(*(state["classifier/output.weight"] for state in states))


@pytest.mark.parametrize("kind", TRAINER_CLASSES)
def test_resumed_training_matches_uninterrupted_training_and_writes_profile(kind, tmp_path):
    recipe = make_recipe(kind, step_count=8, round_count=2)
    train_and_interrupt(recipe, 1, out=tmp_path)
    resumed_metrics = train(recipe, out=tmp_path, plots=False).summary["evaluation"]
    assert json.dumps(resumed_metrics) == json.dumps(train(recipe).summary["evaluation"])
    assert read_model_profile(tmp_path / "model.json", kind).macs == resumed_metrics["macs"]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (make_recipe("rdeepsense", data={"synthetic": "manoeuvres"}), "options.data: has classes"),
        (make_recipe("rdeepsense", data={"validation": 0}), "options.data.validation: yields no windows"),
        (make_recipe("staged", data={"synthetic": "dead_reckoning"}), "options.data: has regression targets"),
        (make_recipe("staged", data={"validation": 0}), "options.data.validation: yields no windows"),
        (make_recipe("staged", exits=[6]), "options.exits: must be greater than 0 and less than"),
        (make_recipe("staged", exits=[2, "sensors"]), "options.exits: must be all integers or all block names"),
        (make_recipe("staged", exits=["gru1"]), "options.exits: .* not 'gru1'"),
        (make_recipe("sensegan", data={"synthetic": "dead_reckoning"}), "options.data: has regression targets"),
    ],
)
def test_invalid_recipe_is_rejected(recipe, message):
    with pytest.raises(InputError, match=message):
        check_recipe(recipe)
