"""The expansion of a study file into a grid, and its validation before any run."""

from pathlib import Path

import numpy as np
import pytest
import tomli_w
from support import invoke_cli, make_line_scenario

import uavsim

RATE_GRID = {"radio.rate": ["1 Mbit/s", "2 Mbit/s"]}
pytestmark = pytest.mark.usefixtures("without_workers")


def write_study(**keys):
    Path("line.toml").write_text(tomli_w.dumps(make_line_scenario(2)))
    Path("study.toml").write_text(tomli_w.dumps({"scenario": "line.toml", "seeds": 2} | keys))
    return "study.toml"


def test_each_row_has_the_result_of_its_settings():
    """The latency is the MAC count divided by the compute rate, plus 2 Mbit divided by the link rate per hop."""
    study = write_study(
        seeds=[7, 3],
        set={"models": {"net": {"layers": {"0": {"compute": "2 GMAC"}}}}},
        grid={"radio": {"rate": ["1 Mbit/s", "2 Mbit/s"]}},
        together=[{"labels.board": ["slow", "fast"], "uavs.0.compute": ["4 GMAC/s", "20 GMAC/s"]}],
        variants=[{"solver": "local"}, {"label": "next", "solver": "fixed", "options": {"hosts": [1]}}],
    )
    result = uavsim.sweep(study, jobs=1, out="out", plots=False)
    runs = result.table("runs")
    assert list(runs)[:7] == ["radio.rate", "board", "uavs.0.compute", "variant", "solver", "seed", "status"]
    assert runs.seed.tolist() == [7, 3] * 8
    hop_s = runs["radio.rate"].map({"1 Mbit/s": 2, "2 Mbit/s": 1})
    expected_s = runs.board.map({"slow": 0.5, "fast": 0.1}) + hop_s * runs.variant.map({"local": 1, "next": 2})
    assert runs.mean_latency_s.tolist() == pytest.approx(expected_s.tolist(), abs=1e-5)
    assert result.table("paired").mean_latency_s.tolist() == pytest.approx([2, 2, 1, 1], abs=1e-5)
    last_run = runs.iloc[-1]
    summary = uavsim.run(Path("out", last_run.scenario), seed=int(last_run.seed)).summary
    assert summary["mean_latency_s"] == last_run.mean_latency_s


def test_baseline_can_be_any_setting():
    plan = uavsim.check(write_study(grid=RATE_GRID, solvers=["local", "nearest"], baseline={"radio.rate": "2 Mbit/s"}))
    assert plan.baseline_indices == [2, 3, 2, 3]


def test_seeds_start_at_the_scenario_seed():
    assert list(uavsim.check(write_study(seeds=3), overrides={"seed": 10}).seeds) == [10, 11, 12]


def test_seeds_can_be_an_array():
    assert uavsim.check({"scenario": make_line_scenario(), "seeds": np.arange(3, 5)}).seeds == (3, 4)


def test_empty_value_removes_the_key():
    plan = uavsim.check(write_study(set={"radio.range": "1 km"}, grid={"radio.range": ["", "150 m"]}))
    assert [b"range" in plan.file_contents[job.scenario_file_name] for job in plan.jobs] == [False, True]


def test_paths_are_relative_to_the_study():
    Path("nested").mkdir()
    Path("nested/custom.py").write_text("def place_nothing(problem):\n    return [None] * len(problem.requests)\n")
    Path("nested/study.toml").write_text('scenario = "../line.toml"\nsolvers = ["custom.py:place_nothing"]')
    write_study()
    (point,) = uavsim.check("nested/study.toml").grid_points
    assert point == {"variant": "custom.py:place_nothing", "solver": "custom.py:place_nothing"}


def test_unassigned_setting_is_added_to_the_plot_series():
    study = write_study(grid=RATE_GRID | {"epoch": [1, 2]}, solvers=["local", "nearest"], figures=[{"x": "epoch"}])
    assert uavsim.check(study).report_layout["figures"][0]["series"] == ["variant", "radio.rate"]


@pytest.mark.parametrize(
    ("keys", "expected_texts"),
    [
        (
            {"grid": {"epoch": [1, 2], "radio.rate": ["1 Mbit/s", "2 MHz"]}},
            ["study.toml", "radio.rate:", "epoch = 1, radio.rate = 2 MHz"],
        ),
        ({"grid": {"uavs.0.memory": ["1 GB", "1 kB"]}}, ["exceeds the capacity of every UAV", "uavs.0.memory = 1 kB"]),
        ({"grid": {"radio.rat": [1]}}, ['Did you mean "rate"']),
        ({"grid": {"epoch": 1}}, ["grid.epoch", "must be a list"]),
        ({"grid": {"epoch": [1, 1]}}, ["epoch = 1 twice"]),
        ({"grid": {"seed": [1, 2]}}, ["`seeds`"]),
        ({"grid": {name: list(range(1, 99)) for name in ("epoch", "drain", "duration")}}, ["the limit is 20,000"]),
        ({"grids": RATE_GRID}, ['Did you mean "grid"']),
        ({"together": [RATE_GRID | {"epoch": [1]}]}, ["together.0", "epoch has 1"]),
        ({"together": [RATE_GRID | {"labels.seed": [1, 2]}]}, ["labels.seed", "another column"]),
        ({"together": [RATE_GRID | {"labels.x": [1, 1]}], "baseline": {"x": 1}}, ["matches 2"]),
        ({"grid": RATE_GRID, "variants": [{"label": "a", "set": {"radio.rate": "3 Mbit/s"}}]}, ["Set it only once"]),
        ({"solvers": ["local", "neerest"]}, ['Did you mean "nearest"', "variant = neerest"]),
        ({"solvers": ["local", "local"]}, ["twice"]),
        ({"solvers": ["local", "nearest"], "baseline": "locall"}, ["baseline", 'Did you mean "local"']),
        ({"variants": [{"set": {"epoch": 2}}]}, ["variants.0.label"]),
        ({"seeds": 0}, ["seeds"]),
        ({"seeds": [1, 1]}, ["twice"]),
        ({"seeds": 10**12}, ["the limit is 1,000,000"]),
        ({"metrics": ["mean_latency"]}, ["metrics", 'Did you mean "mean_latency_s"']),
        ({"figures": [{"y": "p96_latency_s"}]}, ["figures.0.y"]),
        ({"figures": [{"x": "epoch"}]}, ["figures.0.x", "does not vary"]),
        ({"figures": [{"name": "../up"}]}, ["figures.0.name"]),
        ({"figures": [{"paired": True}]}, ["baseline"]),
        (
            {"grid": RATE_GRID, "figures": [{"where": {"radio.rate": "3 Mbit/s"}}]},
            ["figures.0.where", "no grid point has"],
        ),
        ({"scenario": "lime.toml"}, ["study.toml: scenario", "lime.toml"]),
        ({"scenario": "study.toml"}, ["is a study, not a scenario"]),
    ],
)
def test_invalid_study_is_rejected_before_any_run(keys, expected_texts):
    result = invoke_cli("sweep", write_study(**keys), "--out", "out")
    assert result.exit_code == 2
    assert [text for text in expected_texts if text not in result.output] == [], result.output
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("run study.toml", "uavsim sweep"),
        ("compare study.toml --solvers local", "uavsim sweep"),
        ("sweep line.toml", "uavsim run"),
        ("run train_ppo", "uavsim train"),
        ("sweep study.toml --set radio.rate=1Mbps", "Set it only once"),
        ("sweep study.toml --jobs 0", "jobs"),
        ("sweep study.toml --out .", "--force"),
        ("sweep study.toml --scheduler nowhere.json", "no scheduler file"),
        ("compare line.toml --solvers ,", "is empty. List at least one"),
    ],
)
def test_invalid_command_error_includes_hint(command, expected_text):
    write_study(grid=RATE_GRID)
    result = invoke_cli(*command.split())
    assert (result.exit_code, expected_text in result.output) == (2, True), result.output


def test_check_prints_the_run_count():
    assert "2 × 2 = 4 runs" in invoke_cli("check", write_study(grid=RATE_GRID)).output


def test_grid_solvers_form_cartesian_product_with_variants():
    variants = [{"label": medium, "set": {"radio.medium": medium}} for medium in ("ideal", "shared")]
    study = write_study(seeds=1, grid={"placement.solver": ["nearest", "hrm"]}, variants=variants)
    runs = uavsim.sweep(study, jobs=1, out="out", plots=False).table("runs")
    assert runs[["solver", "variant"]].to_numpy().tolist() == [
        [solver, medium] for solver in ("nearest", "hrm") for medium in ("ideal", "shared")
    ]


def test_fixed_override_applies_inside_a_varied_table():
    radios = [{"model": "fixed", "rate": "1 Mbps"}, {"model": "free_space"}]
    study = write_study(seeds=1, set={"radio.range": 50}, grid={"radio": radios})
    assert uavsim.sweep(study, jobs=1, out="out", plots=False).table("runs")["delivered_share"].tolist() == [0, 0]


@pytest.mark.parametrize("keys", [{}, {"units": {"mean_accuracy": "fraction"}}])
def test_default_metrics_include_one_that_only_a_later_grid_point_has(keys):
    variants = [{"label": "unknown"}, {"label": "known", "set": {"models.net.accuracy": 0.75}}]
    result = uavsim.sweep(write_study(seeds=1, variants=variants, **keys))
    assert result.metadata["metrics"].count("mean_accuracy") == 1
    assert result.table("summary").mean_accuracy[1] == 0.75


def test_default_metrics_omit_one_that_no_grid_point_has():
    assert "mean_accuracy" not in uavsim.sweep(write_study(seeds=1)).metadata["metrics"]
