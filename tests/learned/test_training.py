"""Recipes, training, checkpoints and the train command."""

import json
import runpy
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch
from pydantic import BaseModel
from support import REPOSITORY_ROOT, invoke_cli, train_and_interrupt

from uavsim import InputError
from uavsim.io.plugins import find_entry_points
from uavsim.problems import decide_placement
from uavsim.scenario import list_example_files
from uavsim.scenario.loading import read_toml
from uavsim.training import check_recipe, is_recipe, train
from uavsim.training.checkpoint import read_checkpoint
from uavsim.training.evaluation import sample_held_out_problems
from uavsim.training.recipe import load_recipe
from uavsim.training.trainers import build_trainer

KINDS = ("ppo", "drl_rld")


def build_trainer_and_problems(source, overrides=None):
    trainer, _, problems = build_trainer(load_recipe(source, overrides))
    return trainer, problems


@pytest.mark.parametrize(
    ("kind", "steps", "options"),
    [
        ("ppo", 1024, {"environments": 16, "minibatches": 2}),
        ("drl_rld", 3072, {"environments": 32, "minibatches": 1, "actor_learning_rate": 0.003}),
    ],
)
def test_training_improves_the_policy(make_recipe, kind, steps, options):
    recipe = make_recipe(kind, steps=steps, options=options | {"rollout_steps": 8})
    trainer, problems = build_trainer_and_problems(recipe)
    held_out_problems = list(sample_held_out_problems(problems, 30))

    def compute_score():
        """Return the mean of 1 / latency, with zero for an unplaced request."""
        evaluations = [decide_placement(trainer.solver(), problem).evaluation for problem in held_out_problems]
        return np.mean([0 if evaluation.unplaced else 1 / evaluation.cost for evaluation in evaluations])

    untrained_score = compute_score()
    trainer.advance(steps, seed=0)
    assert compute_score() > 1.5 * untrained_score


@pytest.mark.parametrize("kind", KINDS)
def test_exported_policy_matches_the_torch_network(make_recipe, kind):
    trainer, _ = build_trainer_and_problems(make_recipe(kind))
    trainer.advance(128, seed=0)
    network = trainer.algorithm.policy
    inputs = np.random.default_rng(0).random((5, len(trainer.export_policy().layers[0][0])), np.float32)
    with torch.no_grad():
        if kind == "ppo":
            expected, activation = network.mlp_extractor.actor(torch.tensor(inputs)), lambda values: values.clip(min=0)
        else:
            expected, activation = network.action_net(network.mlp_extractor.policy_net(torch.tensor(inputs))), np.tanh
    assert trainer.export_policy().compute_logits(inputs, activation) == pytest.approx(expected.numpy(), abs=1e-6)


def test_drl_rld_uses_the_published_hyperparameters():
    trainer, _ = build_trainer_and_problems("train_drl_rld", {"options.environments": 2, "options.epochs": 1})
    trainer.advance(1, seed=0)
    algorithm = trainer.algorithm
    assert [group["lr"] for group in algorithm.policy.optimizer.param_groups] == [0.0003, 0.001]
    assert (algorithm.gamma, algorithm.clip_range(1)) == (0.99, 0.2)


@pytest.mark.parametrize("kind", KINDS)
def test_resumed_training_produces_an_identical_policy(make_recipe, training_directories, tmp_path, kind):
    train_and_interrupt(make_recipe(kind), 2, out=tmp_path)
    partial_curve = pd.read_csv(tmp_path / "curve.csv")
    assert partial_curve["step"].tolist() == [64, 128]
    assert not (tmp_path / "training.json").exists()
    train(tmp_path / "recipe.toml", out=tmp_path, plots=False)
    final_curve = pd.read_csv(tmp_path / "curve.csv")
    assert final_curve[:2].equals(partial_curve)  # equal timings show that these rounds were not repeated
    for name in ("policy.safetensors", "evaluation.csv"):
        assert (tmp_path / name).read_bytes() == (training_directories[kind] / name).read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_checkpoint_of_format_version_1_restores_weights_and_optimiser_moments(kind):
    directory = REPOSITORY_ROOT / "tests/stored/version_1/trainings" / kind
    trainer, _ = build_trainer_and_problems(directory / "recipe.toml")
    trainer.restore(stored_state := read_checkpoint(directory).trainer_state)
    actual, expected = (
        {key.replace("/", "."): state[key] for key in state} for state in (trainer.state(), stored_state)
    )
    assert "optimiser.0.exp_avg" in actual
    np.testing.assert_equal(actual, expected)


def test_output_directory_is_overwritten_only_with_force(make_recipe, training_directories, tmp_path):
    directory = shutil.copytree(training_directories["ppo"], tmp_path / "out")
    original_policy = (directory / "policy.safetensors").read_bytes()
    with pytest.raises(InputError, match="another recipe"):
        train(make_recipe("ppo", seed=1), out=directory)
    with pytest.raises(InputError, match="is not empty"):
        train(make_recipe("ppo"), out=tmp_path)
    (directory / "checkpoint.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="corrupt"):
        train(make_recipe("ppo"), out=directory)
    assert (directory / "policy.safetensors").read_bytes() == original_policy
    train(make_recipe("ppo", seed=1), out=directory, force=True, plots=False)
    assert (directory / "policy.safetensors").read_bytes() != original_policy


def test_train_command_writes_a_usable_policy_for_a_scenario_file(make_recipe, tmp_path):
    document, output_directory = make_recipe("ppo"), tmp_path / "out"
    (tmp_path / "swarm.toml").write_text(tomli_w.dumps(document["scenario"]))
    (tmp_path / "learn.toml").write_text(tomli_w.dumps(document | {"scenario": "swarm.toml"}), encoding="utf-8-sig")
    override_arguments = ("--set", "scenario.uavs.0.count=5", "--set", "evaluation.reference=ilp")
    result = invoke_cli("train", tmp_path / "learn.toml", "--out", output_directory, *override_arguments)
    assert result.exit_code == 0
    assert "Median gap to ilp" in result.output
    assert (output_directory / "figures" / "learning_curve.pdf").is_file()
    evaluation, summary = (
        pd.read_csv(output_directory / "evaluation.csv"),
        json.loads((output_directory / "training.json").read_text()),
    )
    assert evaluation["hosts"].tolist() == [5] * 5
    assert (evaluation["gap"] >= -1e-6).all()
    cost_ratios = evaluation.cost_s / evaluation.reference_cost_s
    assert summary["evaluation"]["median_gap"] == pytest.approx(cost_ratios.median() - 1)
    policy_override = f"placement.options.policy={output_directory / 'policy.safetensors'}"
    assert invoke_cli("check", tmp_path / "swarm.toml", "--solver", "ppo", "--set", policy_override).exit_code == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"kind": "pppo"}, 'kind: there is no trainer "pppo". Did you mean "ppo"'),
        ({"step": 5}, 'step: is not a known key. Did you mean "steps"'),
        ({"options.learningrate": 1}, 'options.learningrate: .* Did you mean "learning_rate"'),
        ({"options.learning_rate": -1}, "options.learning_rate: must be greater than 0"),
        ({"options.minibatches": 3}, "options.minibatches: must divide"),
        ({"scenario": "nowhere.toml"}, "nowhere.toml: is neither a file"),
        ({"scenario": None, "problems": None, "evaluation": None}, "scenario: is missing"),
        ({"scenario.uavs.0.memory": 5}, "scenario.uavs.0.memory: "),
        ({"scenario.requests": []}, "scenario.requests: has an expected arrival count of 0"),
        ({"problems.0.failed": [2, 1]}, "problems.0.failed: must be"),
        ({"problems.0.vary": {"radio.bandwith": [1]}}, 'problems.0.vary.radio.bandwith: .* "bandwidth"'),
        ({"problems.0.vary": {"seed": list(range(1001))}}, "problems.0.vary: .*combinations"),
        ({"evaluation.reference": "ipl"}, "evaluation.reference: there is no solver"),
        ({"kind": "drl_rld", "problems.0.vary": {"uavs.0.count": [4, 5]}}, "supports only one swarm size"),
    ],
)
def test_invalid_recipe_error_names_the_key(make_recipe, overrides, message):
    with pytest.raises(InputError, match=message):
        check_recipe(make_recipe("ppo"), overrides=overrides)


def test_recipes_are_distinguished_from_scenarios():
    recipe_names = {name for name, path in list_example_files().items() if is_recipe(read_toml(path))}
    assert recipe_names >= {"train_ppo", "train_drl_rld"}
    with pytest.raises(InputError, match="not a recipe"):
        check_recipe("fire_15uav")


class CountingTrainer:
    """A minimal trainer without a `problems` parameter."""

    class Options(BaseModel):
        stride: int = 1

    def __init__(self, options, seed, steps):
        self.total, self.stride = 0, options.stride

    def advance(self, until_step, seed):
        self.total += self.stride
        return {"step": until_step, "total": self.total}

    def state(self):
        return {"total": np.array([self.total])}

    def restore(self, state):
        self.total = int(state["total"][0])

    def write(self, directory, recipe_text):
        (directory / "total.txt").write_text(str(self.total))

    def evaluate(self, directory):
        return {"score": np.float32(0.5), "undefined_score": np.nan}


def test_registered_trainer_runs_in_rounds_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setitem(find_entry_points("uavsim.trainers"), "count", SimpleNamespace(load=lambda: CountingTrainer))
    document = {"kind": "count", "steps": 8, "rounds": 4, "options": {"stride": 5}}
    train_and_interrupt(document, 2, out=tmp_path)
    assert train(document, out=tmp_path, plots=False).curve["total"].tolist() == [5, 10, 15, 20]
    assert (tmp_path / "total.txt").read_text() == "20"
    assert json.loads((tmp_path / "training.json").read_text())["evaluation"] == {"score": 0.5, "undefined_score": None}


def test_rewards_plot_has_one_panel_per_model_and_one_curve_per_swarm_size(tmp_path, monkeypatch):
    rows = [
        f"{model},{uav_count},{step},{step / 10},4" for model in "ab" for uav_count in (5, 10, 15) for step in (10, 20)
    ]
    (tmp_path / "rewards.csv").write_text("\n".join(["model,uavs,step,reward,maximum_reward", *rows]))
    figures = []
    monkeypatch.setattr("uavsim.reporting.style.save_figure", lambda figure, stem: figures.append(figure))
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "benchmarks")
    plot_rewards = runpy.run_path(REPOSITORY_ROOT / "benchmarks" / "learned.py")["plot_rewards"]
    plot_rewards(tmp_path / "rewards.csv", tmp_path / "rewards")
    assert [[line.get_ydata()[-1] for line in axes.lines] for axes in figures[0].axes] == [[2, 2, 2, 4]] * 2
