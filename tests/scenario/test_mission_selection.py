"""The top-level tables of a scenario select its mission."""

import pickle

import pytest

import uavsim

SWARM = {"duration": 4, "uavs": [{"count": 3, "memory": "1 GB", "compute": "1 GMAC/s"}]}
FEDERATED = {"federated": {"train": False}}
REQUESTS = [{"model": "alexnet", "source": 0}]
SENSORS = [{"position": [1, 1]}]
CONFLICT_REASON = "has no effect with a [federated] table. Remove it."


def test_scenario_without_mission_table_runs_inference_without_requests():
    summary = uavsim.run(SWARM).summary
    assert (summary["mission"], summary["completed"]) == ("inference", 0)


@pytest.mark.parametrize(
    ("tables", "key", "reason"),
    [
        ({"federatd": {}}, "federatd", 'is not a known key. Did you mean "federated"?'),
        ({"Federated": {}}, "Federated", 'is not a known key. Did you mean "federated"?'),
        ({"sensors": SENSORS, "splitt": {}}, "splitt", 'is not a known key. Did you mean "split"?'),
        ({"request": REQUESTS}, "request", 'is not a known key. Did you mean "requests"?'),
        (FEDERATED | {"request": REQUESTS}, "request", 'is not a known key. Did you mean "requests"?'),
        (FEDERATED | {"stagd": {}}, "stagd", 'is not a known key. Did you mean "staged"?'),
        (FEDERATED | {"staged": {}}, "staged", CONFLICT_REASON),
        ({"staged": {}} | FEDERATED, "staged", CONFLICT_REASON),
        (FEDERATED | {"requests": REQUESTS}, "requests", CONFLICT_REASON),
        (FEDERATED | {"placement": {}}, "placement", CONFLICT_REASON),
        (FEDERATED | {"sensors": SENSORS}, "sensors", CONFLICT_REASON),
        ({"sensors": SENSORS}, "sensors", "has no effect with no [split] table. Remove it."),
        ({"federated": False}, "federated", "must be a table of keys."),
    ],
)
def test_invalid_mission_table_is_rejected(tables, key, reason):
    with pytest.raises(uavsim.InputError) as error_info:
        uavsim.load_scenario(SWARM | tables)
    assert (error_info.value.key, error_info.value.reason) == (key, reason)


def test_error_for_unknown_table_lists_the_missions():
    with pytest.raises(uavsim.InputError, match=r"survey: is not a known key. .* requests, .*federated, llm, split"):
        uavsim.load_scenario(SWARM | {"survey": {}})


@pytest.mark.parametrize(
    ("tables", "overrides", "expected_mission"),
    [
        (FEDERATED, {"federated": None}, "inference"),
        ({}, {"federated": None}, "inference"),
        (FEDERATED, {"requests": None}, "federated"),
        ({"requests": REQUESTS}, {"requests": None, "federated.train": False}, "federated"),
    ],
)
def test_overrides_select_the_mission(tables, overrides, expected_mission):
    assert uavsim.load_scenario(SWARM | tables, overrides).mission == expected_mission


@pytest.mark.parametrize("name", ["fire_15uav", "azmy"])
def test_source_name_is_preserved_by_reloading_and_pickling(name):
    scenario = uavsim.load_scenario(uavsim.load_scenario(name), seed=7)
    assert pickle.loads(pickle.dumps(scenario)).source_name == name
