"""Reading and validating the IDX, CSV and npz data files of a scenario."""

import gzip
import pickle
import struct

import numpy as np
import pandas as pd
import pytest

import uavsim
from uavsim.learning.federated import files
from uavsim.scenario.missions import prepare_mission


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_file(path, content):
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def load_partition(scenario):
    return prepare_mission(uavsim.load_scenario(scenario)).partition


def format_csv(rows, header="", separator=","):
    return header + "".join(separator.join(map(str, row)) + "\n" for row in rows)


def write_npz(path, **arrays):
    np.savez(path, **arrays)
    return path


def test_all_formats_give_same_samples(tmp_path, dataset, make_training_scenario):
    x, y = dataset
    label_first_rows, label_last_rows = np.column_stack([y, x]), np.column_stack([x, y])
    titled_csv = format_csv(label_first_rows, "\ufeffMy data\n\nLabel;a;b;c;d\n", ";")
    custom_label_csv = format_csv(label_last_rows, "a,b,c,d,Kind\n")
    keys_by_format = [
        {
            "data": write_file(tmp_path / "x.gz", encode_idx(x.reshape(-1, 2, 2))),
            "labels": write_file(tmp_path / "y", encode_idx(y)),
        },
        {"data": write_npz(tmp_path / "plain.npz", X=x, y=y, unused=np.array([None]))},
        {"data": write_npz(tmp_path / "keras.npz", x_train=x, y_train=np.eye(3)[y], x_test=x[:5], y_test=y[:5])},
        {"data": write_file(tmp_path / "first.csv", format_csv(label_first_rows))},
        {"data": write_file(tmp_path / "last.csv.gz", format_csv(label_last_rows))},
        {"data": write_file(tmp_path / "named.csv", titled_csv)},
        {"data": write_file(tmp_path / "custom.csv", custom_label_csv), "label_column": "kind"},
    ]
    for keys in keys_by_format:
        loaded_dataset = load_partition(make_training_scenario(**keys)).source_dataset
        assert (loaded_dataset.features == x).all()
        assert (loaded_dataset.labels == y).all()


def test_columns_of_test_data_are_matched_by_name(tmp_path, dataset, make_training_scenario):
    rows = np.column_stack(dataset)
    keys = {"data": write_file(tmp_path / "train.csv", format_csv(rows, "a,b,c,d,label\n"))}
    keys["test_data"] = write_file(tmp_path / "test.csv", format_csv(rows[:, ::-1], "Label,D,C,B,A\n"))
    assert (load_partition(make_training_scenario(**keys)).test_dataset.features == dataset[0]).all()
    write_file(keys["test_data"], format_csv(rows, "a,b,c,e,label\n"))
    with pytest.raises(uavsim.InputError, match='lacks the column "d"'):
        uavsim.check(make_training_scenario(**keys))


def format_text_label_csv(features, names, header="a,b,c,d,species\n"):
    return format_csv([[*row, name] for row, name in zip(features, names, strict=True)], header)


def test_text_labels_are_numbered_alphabetically(tmp_path, dataset, make_training_scenario):
    x, y = dataset
    names = np.array(["Fire", "haze", "none"])[y]
    names[3], names[4] = "FIRE", "Haze"
    for path in (
        write_file(tmp_path / "header.csv", format_text_label_csv(x, names)),
        write_npz(tmp_path / "text.npz", x=x, y=names),
        write_npz(tmp_path / "bytes.npz", x=x, y=names.astype("S")),
    ):
        loaded_dataset = load_partition(make_training_scenario(data=path)).source_dataset
        assert (loaded_dataset.class_names, loaded_dataset.labels.tolist()) == (("Fire", "haze", "none"), y.tolist())


def test_text_labels_are_found_without_header(tmp_path, dataset):
    x, y = dataset
    path = write_file(tmp_path / "iris.data", format_text_label_csv(x, np.array(["a-1", "b-1", "c-1"])[y], ""))
    assert files.read_csv(path, None, 3).labels.tolist() == y.tolist()


def test_text_labels_of_test_data_are_matched_by_name(tmp_path, dataset, make_training_scenario):
    x, y = dataset
    keys = {"data": write_npz(tmp_path / "train.npz", x=x, y=np.array(["cat", "dog", "fox"])[y])}
    keys["test_data"] = write_file(tmp_path / "test.csv", format_text_label_csv(x[:2], ["Fox.", "\uff24og"]))
    assert load_partition(make_training_scenario(**keys)).test_dataset.labels.tolist() == [2, 1]
    for names, message in ((["fox", "dogs"], '"dogs", which does not occur'), ([2, 1], "both have labels as text")):
        write_file(keys["test_data"], format_text_label_csv(x[:2], names))
        with pytest.raises(uavsim.InputError, match=message):
            uavsim.check(make_training_scenario(**keys))


INVALID_FILES_BY_MESSAGE = {
    "site: contains text": lambda x, y: (
        format_text_label_csv(np.column_stack([y, x]), "p" * 90, "label,a,b,c,d,site\n"),
        None,
    ),
    "has 4 classes": lambda x, y: (format_text_label_csv(x[:4], "pqrs"), None),
    "sample 3 has no label": lambda x, y: (format_text_label_csv(x[:4], ["p", "q", "NA", "p"]), None),
    'line 5 has "l"': lambda x, y: (format_text_label_csv(x[:4], "010l"), None),
    "is truncated: it has 350 of the 360 bytes": lambda x, y: (encode_idx(x)[:-10], encode_idx(y)),
    "more than the 360 bytes": lambda x, y: (encode_idx(x) + b"\0", encode_idx(y)),
    "truncated inside its header": lambda x, y: (encode_idx(x)[:6], encode_idx(y)),
    "is empty": lambda x, y: (b"", encode_idx(y)),
    "has 89 labels for the 90 samples": lambda x, y: (encode_idx(x), encode_idx(y[1:])),
    "like a label file": lambda x, y: (encode_idx(y), encode_idx(x)),
    "has 2 dimensions, not 1": lambda x, y: (encode_idx(x), encode_idx(x)),
    "is not an IDX file": lambda x, y: (encode_idx(x), b"0,1,2\n"),
    "sample 3 has the label 3": lambda x, y: (encode_idx(x), encode_idx(y + 1)),
    "has 3 features per sample, but the network's input size is 4": lambda x, y: (encode_idx(x[:, :3]), encode_idx(y)),
    "has no samples": lambda x, y: (encode_idx(x[:0]), encode_idx(y[:0])),
    "the limit is 400,000,000": lambda x, y: (struct.pack(">HBBII", 0, 8, 2, 2**31, 2**31), encode_idx(y)),
    "labels: is missing": lambda x, y: (encode_idx(x), None),
    "is a pickle": lambda x, y: (pickle.dumps(x), None),
    "line 91": lambda x, y: (format_csv(np.column_stack([y, x])) + "1,20", None),
    "neither a header nor all numbers": lambda x, y: ("1,#DIV/0!,5,9,2\n" + format_csv(np.column_stack([y, x])), None),
    "both its first and its last": lambda x, y: (format_csv(np.column_stack([y, x[:, :3], y])), None),
    "has the label 0.5": lambda x, y: (format_csv(np.column_stack([y / 2, x]), "label,a,b,c,d\n"), None),
    "totals 72, but `data` has 40 training samples": lambda x, y: (encode_idx(x[:50]), encode_idx(y[:50])),
}


@pytest.mark.parametrize("message", INVALID_FILES_BY_MESSAGE)
def test_invalid_file_is_rejected_by_check(tmp_path, dataset, make_training_scenario, message):
    contents = zip(("data", "labels"), INVALID_FILES_BY_MESSAGE[message](*dataset), strict=True)
    keys = {name: write_file(tmp_path / name, content) for name, content in contents if content is not None}
    with pytest.raises(uavsim.InputError, match=message):
        uavsim.check(make_training_scenario(**keys))


def test_invalid_archive_is_rejected(tmp_path, dataset, make_training_scenario):
    x, y = dataset
    valid_path = write_npz(tmp_path / "valid.npz", x=x, y=y)
    (truncated_path := tmp_path / "truncated.gz").write_bytes(gzip.compress(encode_idx(x))[:-20])
    for message, keys in (
        ("truncated or corrupt", {"data": truncated_path, "labels": write_file(tmp_path / "y", encode_idx(y))}),
        ("is corrupt", {"data": write_file(tmp_path / "truncated.npz", valid_path.read_bytes()[:-100])}),
        ("Python objects", {"data": write_npz(tmp_path / "objects.npz", x=x, y=y.astype(object))}),
        ("x: has the type <U3", {"data": write_npz(tmp_path / "text.npz", x=x.astype(str), y=y)}),
        ("Its arrays are: a, b", {"data": write_npz(tmp_path / "names.npz", a=x, b=y)}),
        ("one label for each", {"data": write_npz(tmp_path / "short.npz", x=x, y=y[1:])}),
        (
            "sample 3 has a value",
            {"data": write_npz(tmp_path / "nan.npz", x=np.where(y[:, None] == 2, np.nan, x), y=y)},
        ),
        ("same range", {"data": valid_path, "test_data": write_npz(tmp_path / "small.npz", x=x / 255, y=y)}),
    ):
        with pytest.raises(uavsim.InputError, match=message):
            uavsim.check(make_training_scenario(**keys))


@pytest.mark.parametrize("name", ["Id", "index", "Unnamed: 0"])
def test_index_column_is_not_a_feature(dataset, tmp_path, name):
    features, labels = dataset
    pd.DataFrame(features, columns=list("abcd")).assign(kind=labels).to_csv(tmp_path / "dataset.csv", index_label=name)
    loaded_dataset = files.read_csv(tmp_path / "dataset.csv", None, 3)
    assert (loaded_dataset.features.tolist(), loaded_dataset.labels.tolist()) == (features.tolist(), labels.tolist())


@pytest.mark.parametrize("key", ["data", "labels"])
@pytest.mark.parametrize(
    ("name", "is_gzipped", "message"),
    [("a-ubyte", True, "Add .gz"), ("a.gz", False, "Remove .gz from"), ("a.xlsx", False, "Save it as CSV")],
)
def test_mismatched_file_extension_is_rejected(make_scenario, dataset, tmp_path, key, name, is_gzipped, message):
    keys = {"layers": [4, 3]}
    for file_key, array in zip(("data", "labels"), dataset, strict=True):
        content = encode_idx(array)
        keys[file_key] = tmp_path / (name if file_key == key else file_key)
        keys[file_key].write_bytes(gzip.compress(content) if is_gzipped and file_key == key else content)
    with pytest.raises(uavsim.InputError, match=f"{name}: .*{message}"):
        uavsim.check(make_scenario([10], federated=keys))
