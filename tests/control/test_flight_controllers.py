"""The behaviour that all shipped flight controllers share."""

from functools import cache

import pytest

import uavsim

pytestmark = pytest.mark.parametrize("controller", ["follow_users", "mpc", "swarm_ppo"])
VARIANTS = {
    "one UAV": {"uavs.0.count": 1, "users.0.count": 2, "users.0.clusters": 1},
    "more UAVs than users": {"uavs.0.count": 12},
    "failure": {"uavs.0.count": 4, "failures": {"detection": 2, "events": [{"uav": 0, "at": 10}]}},
    "altitude range": {"uavs.0.altitude": [60, 200]},
    "local observations": {"control.observation": "local"},
    "short interval": {"control.interval": 0.5, "mobility.step": 0.25},
}


@cache
def simulate_variant(controller, variant):
    overrides = VARIANTS[variant] | {"duration": 70, "warm_up": 40}
    return uavsim.run("edge_3uav", controller=controller, overrides=overrides).summary


@pytest.mark.parametrize("variant", VARIANTS)
def test_latency_is_lower_than_when_hovering(controller, variant):
    flying, hovering = simulate_variant(controller, variant), simulate_variant("hover", variant)
    assert flying["mean_latency_s"] < 0.9 * hovering["mean_latency_s"]
    assert flying["delivered_share"] == 1
    assert flying["speed_clips"] == 0


def test_scenario_without_users_delivers_its_requests(controller):
    overrides = {"duration": 5, "mobility": {"model": "controlled"}}
    assert uavsim.run("crowded_15uav", controller=controller, overrides=overrides).summary["delivered_share"] == 1


def test_run_continues_after_every_uav_has_failed(controller):
    overrides = {"duration": 10, "failures.events": [{"uav": uav, "at": 2} for uav in range(3)]}
    requests = uavsim.run("edge_3uav", controller=controller, overrides=overrides).table("requests")
    statuses = requests.status[requests.arrival_s > 5]
    assert statuses.isin(["completed", "late"]).sum() == len(statuses) > 0  # by the users' own processors
