"""Small scenarios whose expected results were calculated independently of uavsim."""

import json

import pytest
from support import CASES_DIRECTORY, simulate_requests

import uavsim

EXPECTED_RESULTS = json.loads((CASES_DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("case", [name for name, result in EXPECTED_RESULTS.items() if "requests" in result])
def test_requests_match_expected_results(case):
    rows = simulate_requests(CASES_DIRECTORY / f"{case}.toml")
    for row, expected in zip(rows, EXPECTED_RESULTS[case]["requests"], strict=True):
        assert {name: row[name] for name in expected} == {
            name: value if name == "status" else pytest.approx(value, rel=1e-6) for name, value in expected.items()
        }


def test_single_processor_matches_md1_queue():
    overrides = {"placement.compute_window": "none"}  # the window never binds, and disables the decision cache
    summary = uavsim.run(CASES_DIRECTORY / "md1_queue.toml", overrides=overrides).summary
    assert summary["mean_latency_s"] == pytest.approx(EXPECTED_RESULTS["md1_queue"]["mean_latency_s"], rel=0.05)
    assert summary["utilisation"] == pytest.approx(0.7, rel=0.02)
