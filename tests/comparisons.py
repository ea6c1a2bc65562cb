"""Exact comparison of two results, apart from their wall times."""

from pandas.testing import assert_frame_equal

WALL_TIME_KEYS = ["solve_s", "mean_solve_s", "control_s"]


def assert_tables_equal(actual, expected):
    assert actual.summary["tables"] == expected.summary["tables"]
    for name in expected.summary["tables"]:
        frames = [result.table(name).drop(columns=WALL_TIME_KEYS, errors="ignore") for result in (actual, expected)]
        if not frames[0].equals(frames[1]):  # `assert_frame_equal` names the difference, but is much slower
            assert_frame_equal(*frames, check_exact=True, obj=name)


def assert_results_equal(actual, expected):
    """Compare the tables and the summaries, except the names of the controller and the scenario."""
    assert_tables_equal(actual, expected)
    masked_entries = dict.fromkeys([*WALL_TIME_KEYS, "controller", "scenario_name"])
    assert actual.summary | masked_entries == expected.summary | masked_entries
