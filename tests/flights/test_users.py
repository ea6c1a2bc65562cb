"""Ground users: their positions, links, tables and input errors."""

import numpy as np
import pytest
from scipy import stats

import uavsim
from uavsim.errors import InputError

UAVS = [{"positions": [[500, 500]], "memory": "1 GB", "compute": "10 GMAC/s"}]


def build_document(*users, duration=400, **tables):
    return {"duration": duration, "area": {"size": [1000, 600]}, "uavs": UAVS, "users": list(users), **tables}


def sample_user_positions_m(document, step_count=1):
    world = uavsim.world_of(document)
    return np.array([world.positions_m(step)[world.user_indices] for step in range(step_count)])


def test_listed_positions_use_height_unless_they_have_one():
    document = build_document({"positions": [[1, 2], [3, 4, 5]], "height": 1.5}, {"positions": [[-6, 7]]})
    assert sample_user_positions_m(document)[0].tolist() == [[1, 2, 1.5], [3, 4, 5], [-6, 7, 0]]
    assert uavsim.world_of(document).nodes.labels == (0, "ground", "user0", "user1", "user2")


def test_users_are_uniform_in_disc_of_their_cluster():
    centres_m = [[200, 300], [800, 100]]
    positions_m = sample_user_positions_m(build_document({"count": 600, "clusters": centres_m, "cluster_radius": 50}))
    x_m, y_m = (positions_m[0, :, :2] - np.tile(centres_m, (300, 1))).T
    assert stats.kstest((x_m**2 + y_m**2) / 50**2, "uniform").pvalue > 0.01
    assert stats.kstest(np.arctan2(y_m, x_m), "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01


def test_random_waypoint_users_walk_at_their_speed_within_area():
    users = {"count": 5, "mobility": {"model": "random_waypoint", "speed": 20}}
    positions_m = sample_user_positions_m(build_document(users), 800)
    speeds_mps = np.linalg.norm(np.diff(positions_m, axis=0), axis=2)
    assert speeds_mps.max() == pytest.approx(20)
    assert np.isclose(speeds_mps, 20).mean() > 0.9  # a step around a waypoint has a shorter displacement
    assert ((positions_m >= 0) & (positions_m <= [1000, 600, 0])).all()


@pytest.mark.parametrize("member_speed_mps", [0, 2])
def test_moving_clusters_keep_their_users_together(member_speed_mps):
    mobility = {"model": "clusters", "speed": 5, "member_speed": member_speed_mps}
    positions_m = sample_user_positions_m(build_document({"count": 6, "clusters": 3, "mobility": mobility}), 400)
    offsets_m = positions_m[:, 3:] - positions_m[:, :3]
    assert np.linalg.norm(offsets_m, axis=2).max() <= 2 * 60
    assert np.linalg.norm(np.diff(offsets_m, axis=0), axis=2).max() == pytest.approx(2 * member_speed_mps, abs=0.05)
    assert np.ptp(positions_m[..., 0], axis=0).min() > 200


@pytest.mark.parametrize("model", ["random_waypoint", "clusters"])
def test_paths_depend_on_seed_but_not_on_user_count_or_duration(model):
    def sample_paths_m(count, **keys):
        mobility = {"model": model, "speed": 30} | ({"member_speed": 9} if model == "clusters" else {})
        return sample_user_positions_m(
            build_document({"count": count, "clusters": 3, "mobility": mobility}, **keys), 300
        )

    assert (sample_paths_m(2) == sample_paths_m(7, duration=900)[:, :2]).all()
    assert (sample_paths_m(2) != sample_paths_m(2, seed=1))[..., :2].all()


def test_links_and_tables_follow_users_of_static_swarm():
    users = {"positions": [[0, 0]], "power": "1 W", "mobility": {"model": "random_waypoint", "speed": 10}}
    radio = {"model": "free_space", "coding": "shannon", "noise_density": "1e-20 W/Hz"}
    result = uavsim.run(build_document(users, duration=3, radio=radio, mobility={"step": 0.5}))
    positions, links = result.table("user_positions"), result.table("links").query("node == 'user0' and peer == 0")
    assert positions["time_s"].tolist() == [*links["start_s"], 3] == [0, 0.5, 1, 1.5, 2, 2.5, 3]
    distance_m = np.linalg.norm(positions[["x_m", "y_m", "z_m"]][:-1] - [500, 500, 40], axis=1)
    snr = (299_792_458 / (4 * np.pi * distance_m * 2.4e9)) ** 2 / (1e-20 * 20e6)
    assert links["rate_bps"].tolist() == pytest.approx(20e6 * np.log2(1 + snr))
    assert len(result.table("positions")) == 1


def test_users_do_not_relay():
    world = uavsim.world_of(build_document({"positions": [[250, 250]]}, radio={"range": 400, "coding": "shannon"}))
    assert world.links(0).find_route(0, 2) == [0, 2]
    assert world.links(0).find_route(2, 1) == [2, 1]
    assert world.links(0).find_route(0, 1) is None


@pytest.mark.parametrize(
    ("users", "key", "reason"),
    [
        ({"count": 2, "positions": [[0, 0]]}, "users.0.positions", "1 entries for count = 2"),
        ({"positions": [[0, 0]], "clusters": 1}, "users.0.clusters", "cannot be combined"),
        ({"positions": [[0, 0, -1]]}, "users.0.positions.0", "height of -1 m"),
        ({"positions": [[0, 700]], "mobility": "random_waypoint"}, "users.0.positions", "outside the area"),
        ({"clusters": 0}, "users.0.clusters", "number of clusters"),
        ({"clusters": [[0, 700]]}, "users.0.clusters", "outside the area"),
        ({"clusters": 2, "cluster_radius": 300}, "users.0.cluster_radius", "less than half"),
        ({"mobility": "clusters"}, "users.0.clusters", "is missing"),
        ({"mobility": {"speed": 2}}, "users.0.mobility.speed", 'no effect with model = "static"'),
        ({"memory": "1 GB"}, "users.0.memory", "no effect with no `compute`"),
        ({"compute": 1e9, "capacitance": 1e-27}, "users.0.capacitance", "no effect with no `frequency`"),
        ({"frequency": 1e9, "capacitance": 1e-27, "compute_power": 1}, "users.0.capacitance", "`compute_power`"),
        ({"count": 10**12}, "users", "the limit is 5,000"),
        (
            {"clusters": 1, "cluster_radius": "1e-6 m", "mobility": {"model": "clusters", "member_speed": 1}},
            "users.0.mobility.member_speed",
            "legs in total",
        ),
    ],
)
def test_invalid_users_are_refused(users, key, reason):
    with pytest.raises(InputError, match=reason) as error:
        uavsim.world_of(build_document(users))
    assert error.value.key == key


def test_other_missions_refuse_users():
    with pytest.raises(InputError, match=r"users.*no effect with a \[federated\] table"):
        uavsim.world_of("federated_10uav", overrides={"users": [{"count": 1}]})
