import json

import pytest


@pytest.fixture
def make_scenario(tmp_path):
    """Return a factory of scenarios with one UAV. By default a stage takes 1 s, and a prediction 0.1 s per hop."""

    def make_scenario(test, validation=None, stage_s=None, prediction_bits=1000, scenario_keys=None, **staged_keys):
        """`test` and `validation` are lists of samples. A sample has a (confidence, is_correct) pair for each exit."""
        stages = range(1, len(test[0]) + 1)
        lines = ["split," + ",".join(f"confidence_{stage},correct_{stage}" for stage in stages)]
        for split, samples in (("validation", validation or test), ("test", test)):
            for sample in samples:
                cells = [f"{confidence},{int(is_correct)}" for confidence, is_correct in sample]
                lines.append(",".join([split, *cells]))
        paths = {"exits": tmp_path / "exits.csv", "stages": tmp_path / "stages.json"}
        paths["exits"].write_text("\n".join(lines))
        layers = [
            {"memory_bytes": 1000, "macs": round(1e9 * time_s), "output_bits": prediction_bits}
            for time_s in stage_s or [1] * len(stages)
        ]
        paths["stages"].write_text(json.dumps({"input_bits": 8, "layers": layers}))
        return {
            "duration": 20,
            "uavs": [{"memory": "1 MB", "compute": "1 GMAC/s", "positions": [[100, 0, 0]]}],
            "radio": {"model": "fixed", "rate": "10 kbit/s"},
            "staged": paths | {"deadline": 10} | staged_keys,
        } | (scenario_keys or {})

    return make_scenario
