"""Reading sensor recordings, and splitting them by person."""

import numpy as np
import pytest

from uavsim.errors import InputError
from uavsim.learning.sensing.reader import RecordingColumns, read_recordings
from uavsim.learning.sensing.recordings import UNLABELLED, RecordingDataset, SensorRecording, split_by_person

CLEAN_CSV = """\
person,time_s,label,acc_x,acc_y
ann,0,walk,1.5,2
ann,0.5,walk,3,4
ann,1,sit,5,6
bob,0,,7,8
bob,0.25,sit,9,10
"""
READINGS = np.array([[1.5, 2], [3, 4], [5, 6], [7, 8], [9, 10]])
NPZ_ARRAYS = {"X": READINGS, "lengths": [3, 2], "y": [1, 0]}


def write_and_read_recordings(tmp_path, content, **columns):
    if isinstance(content, str):
        (path := tmp_path / "data.csv").write_text(content, encoding="utf-8")
    else:
        np.savez(path := tmp_path / "data.npz", **content)
    return read_recordings(path, RecordingColumns(**columns))


def reorder_rows(text, order):
    header, *rows = text.splitlines()
    return "\n".join([header, *(rows[index] for index in order)])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        "\ufeffTrial of May\n\n" + CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace("person,time_s,label,acc_x,acc_y", "Subject,Time (s),Activity,AccX (g),AccY (g)"),
        CLEAN_CSV.replace("time_s", "timestamp [ms]")
        .replace("0.5,", "500,")
        .replace("0.25", "250")
        .replace(",1,", ",1000,"),
        CLEAN_CSV.replace("0.5,walk", "0.5,Walk").replace("0,,", "0,NA,"),
        CLEAN_CSV.replace("acc_y", "acc_y,remarks").replace(",4", ",4,windy") + "Total,1.75,,25.5,30",
        CLEAN_CSV.replace("0,,", "0,#N/A,"),
        reorder_rows(CLEAN_CSV, [0, 3, 1, 4, 2]),
        reorder_rows(CLEAN_CSV, [4, 3, 2, 1, 0]),
        NPZ_ARRAYS
        | {
            "y": [0, 0, 1, -1, 1],
            "y_labels": ["walk", "sit"],
            "subject": [b"ann", b"bob"],
            "time": [0, 0.5, 1, 0, 0.25],
        },
    ],
)
def test_file_formats_give_the_same_recordings(tmp_path, content):
    recordings = write_and_read_recordings(tmp_path, content)
    ann_recording, bob_recording = recordings.entries
    assert (recordings.classes, recordings.person_ids, len(recordings.sensors)) == (("sit", "walk"), ["ann", "bob"], 1)
    assert (ann_recording.times_s.tolist(), bob_recording.times_s.tolist()) == ([0, 0.5, 1], [0, 0.25])
    assert (ann_recording.labels.tolist(), bob_recording.labels.tolist()) == ([1, 1, 0], [UNLABELLED, 0])
    assert np.array_equal(np.vstack([ann_recording.readings, bob_recording.readings]), READINGS)


def test_class_order_is_independent_of_spelling(tmp_path):
    dataset = write_and_read_recordings(tmp_path, CLEAN_CSV.replace("1,sit", "1,\uff53it"))
    assert dataset.entries[0].labels.tolist() == [1, 1, 0]


def test_columns_are_grouped_into_sensors_by_axis(tmp_path):
    text = "label,gz,ax,gx,ay,x_mag,y_mag,emg10,emg2\na,1,2,3,4,5,6,7,8\nb,1,2,3,4,5,6,7,8"
    dataset = write_and_read_recordings(tmp_path, text, rate_hz=4)
    assert dataset.sensors == {
        "g": ("gx", "gz"),
        "a": ("ax", "ay"),
        "mag": ("x_mag", "y_mag"),
        "emg": ("emg2", "emg10"),
    }
    assert dataset.entries[0].times_s.tolist() == [0, 0.25]


def test_consecutive_sensor_blocks_and_clock_restarts_are_accepted(tmp_path):
    sensor_blocks_csv = "time,label,a,g\n0,x,1,\n2,y,2,\n1,x,,3\n3,y,,4"
    (recording,) = write_and_read_recordings(tmp_path, sensor_blocks_csv, sensors={"a": ("a",), "g": ("g",)}).entries
    assert np.nansum(recording.readings, axis=1).tolist() == [1, 3, 2, 4]
    restarted_dataset = write_and_read_recordings(tmp_path, "time,label,x,y\n0,a,1,1\n1,a,2,2\n0,b,3,3\n1,b,4,4")
    assert [recording.labels.tolist() for recording in restarted_dataset.entries] == [[0, 0], [1, 1]]
    assert len(restarted_dataset.person_ids) == 1


@pytest.mark.parametrize("axis_order", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize("sample_count", [2, 10])
def test_axis_names_determine_array_layout(tmp_path, axis_order, sample_count):
    readings = np.random.default_rng(0).random((2, sample_count, 3))
    arrays = {"X": readings.transpose(axis_order), "X_labels": ["ax", "ay", "az"], "y": [0, 1]}
    recordings = write_and_read_recordings(tmp_path, arrays, rate_hz=1)
    assert np.array_equal([recording.readings for recording in recordings.entries], readings)


def test_targets_are_read_from_three_dimensional_arrays(tmp_path):
    speeds = np.arange(6.0).reshape(2, 3)
    recordings = write_and_read_recordings(
        tmp_path, {"X": np.ones((2, 3, 4)), "speed": speeds}, targets=("speed",), rate_hz=1
    )
    assert [recording.targets.ravel().tolist() for recording in recordings.entries] == speeds.tolist()
    assert (recordings.person_ids, recordings.classes) == (["0", "1"], ())


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (CLEAN_CSV, {"sensors": {"gyro": ("gyro_x",)}}, "lacks the column gyro_x.*acc_y"),
        (CLEAN_CSV, {"label": "gait"}, "lacks the column gait"),
        (CLEAN_CSV.replace("label", "gait"), {"sensors": {"acc": ("acc_x",)}}, "no label column.*gait"),
        (CLEAN_CSV.replace("acc_y", "trial"), {}, "ambiguous role: acc_x, trial"),
        (CLEAN_CSV, {"sensors": {"acc": ("acc_x", "acc_y")}, "targets": ("ACC Y",)}, "both a sensor column"),
        (CLEAN_CSV.replace("bob", "ann").replace("0,,", "0,sit,"), {}, "line 5 is earlier than the previous sample"),
        (CLEAN_CSV.replace("0.25", "0"), {}, "repeats a time"),
        (CLEAN_CSV.replace("0.25", ""), {}, "line 6 has no time"),
        (CLEAN_CSV.replace("bob,0,", ",0,"), {}, "person: line 5 is empty"),
        (CLEAN_CSV.replace(",8", ",").replace(",10", ","), {}, 'acc_y: has no value in recording "bob"'),
        (CLEAN_CSV.replace("walk", "sit"), {}, "1 distinct labels"),
        (CLEAN_CSV.replace("1.5", "1e30"), {}, r"reading 1e\+30, and the magnitude limit"),
        (NPZ_ARRAYS, {}, "no time column.*rate"),
        (NPZ_ARRAYS, {"sensors": {"gyro": ("gyro_x",)}}, "lacks the column gyro_x"),
        (NPZ_ARRAYS | {"X": np.array([READINGS, None], object)}, {}, "Python objects"),
        (NPZ_ARRAYS | {"X": READINGS * np.inf}, {}, "finite"),
        (NPZ_ARRAYS | {"lengths": [3, 3]}, {}, "sums to 6, but X has 5"),
        (NPZ_ARRAYS | {"y": [0, 1, 0]}, {}, "one entry for each of 5 rows or of 2 recordings"),
        (NPZ_ARRAYS | {"y": [1, 2], "y_labels": ["sit", "walk"]}, {}, "0-based indices"),
        ({"X": np.ones((4, 6, 100)), "y": [0, 1] * 2}, {"rate_hz": 20}, "6 samples of 100 sensor axes.*swapaxes"),
        ({"X": np.ones((6, 100)), "y": [0, 1] * 3}, {"rate_hz": 20}, "6 samples of 100 sensor axes"),
        ({"data": READINGS}, {}, r"must contain .* array X.*data \(5, 2\)"),
    ],
)
def test_invalid_recordings_are_rejected(tmp_path, content, columns, message):
    with pytest.raises(InputError, match=rf"data\.(csv|npz): .*{message}"):
        write_and_read_recordings(tmp_path, content, **columns)


def test_non_zip_npz_file_is_rejected(tmp_path):
    (path := tmp_path / "data.npz").write_text(CLEAN_CSV)
    with pytest.raises(InputError, match="not an npz file"):
        read_recordings(path, RecordingColumns())


def make_dataset(person_ids, labels):
    recordings = (
        SensorRecording("", str(name), np.zeros(1), np.zeros((1, 1)), np.array([label]))
        for name, label in zip(person_ids, labels, strict=True)
    )
    return RecordingDataset({}, tuple(recordings))


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_disjoint_by_person_and_cover_every_class(seed):
    rng = np.random.default_rng(seed)
    person_ids = rng.permutation(120) // 3
    splits = split_by_person(make_dataset(person_ids, person_ids % 4), {"test": 0.2, "validation": ["7", "8"]}, rng)
    assert sorted(int(name) for split in splits.values() for name in split.person_ids) == list(range(40))
    assert [len(split.entries) for split in splits.values()] == [90, 24, 6]
    assert {recording.labels[0] for recording in splits["test"].entries} == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("test_person_ids", "message"),
    [(["3"], "not in the data"), (["0"], "also listed in `test`"), (["1", "2"], "no training data")],
)
def test_invalid_splits_are_rejected(test_person_ids, message):
    with pytest.raises(InputError, match=message):
        split_by_person(
            make_dataset(range(3), [0] * 3), {"test": test_person_ids, "validation": ["0"]}, np.random.default_rng(0)
        )


@pytest.mark.parametrize(("column", "unit_s"), [("t_msec", 1e-3), ("time_micros", 1e-6), ("Time (min)", 60)])
def test_unit_in_the_name_of_a_configured_time_column_is_applied(tmp_path, column, unit_s):
    content = f"{column},label,acc_x,acc_y\n0,walk,1,1\n2,walk,2,1\n4,sit,3,1\n"
    (recording,) = write_and_read_recordings(tmp_path, content, time=column).entries
    assert recording.times_s.tolist() == pytest.approx([0, 2 * unit_s, 4 * unit_s])


@pytest.mark.parametrize(
    "content",
    [
        "timestamp_ms,label,acc_x,acc_y\n2024-05-01 10:00:00.000,walk,1,1\n2024-05-01 10:00:00.020,sit,2,1\n",
        {"X": np.ones((2, 2)), "y": [0, 1], "timestamp_ms": np.array([1000, 1020], "datetime64[ms]")},
    ],
)
def test_unit_in_the_column_name_does_not_scale_dates(tmp_path, content):
    (recording,) = write_and_read_recordings(tmp_path, content).entries
    assert np.diff(recording.times_s) == pytest.approx([0.02], abs=1e-6)
