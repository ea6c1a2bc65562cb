"""A scenario's data sets: read, validated against the network, and partitioned among the UAVs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from uavsim.arrays import Ints
from uavsim.errors import InputError, add_error_context, format_suggestion
from uavsim.io.input_files import InputFile
from uavsim.learning.federated import files
from uavsim.learning.federated.files import DatasetSplitName, LabelledDataset
from uavsim.learning.federated.splits import sample_client_sizes, sample_label_skewed_order
from uavsim.learning.labels import normalize_label
from uavsim.missions.federated.config import MAX_SAMPLE_COUNT, FederatedMissionConfig
from uavsim.world.random_streams import RandomStream, create_rng

_DIGIT_SAMPLE_COUNT = 5_000
_MAX_FEATURE_VALUE = 1e15  # the square of this value does not overflow float32
_MAX_SCALE_RATIO = 20  # of the mean absolute feature values of `data` and `test_data`
_HOLDOUT_SUBSTREAM, _SIZE_SUBSTREAM, _LABEL_SUBSTREAM, TRANSFER_SUBSTREAM = range(4)  # of RandomStream.DATA


@dataclass(frozen=True, eq=False)
class DataPartition:
    """Sample ids ascend by UAV, then in order of collection. Without training, only `sample_counts` is set."""

    sample_counts: Ints
    source_dataset: LabelledDataset | None = None
    row_indices: Ints | None = None  # into `source_dataset`, by sample id
    test_dataset: LabelledDataset | None = None


def partition_data(config: FederatedMissionConfig, uav_count: int, seed: int) -> DataPartition:
    """Partition the data. Sample counts are independent of the data values, so `train` does not affect timing."""
    dataset, test_dataset = _read_datasets(config)
    row_count = _DIGIT_SAMPLE_COUNT if dataset is None else len(dataset.labels)
    holdout_count = 0 if config.test_data else max(1, round(config.test_share * row_count))
    if (train_count := row_count - holdout_count) <= 0:
        reason = f"is {config.test_share:g}, which holds out all {row_count:,} samples. Decrease it, or add samples."
        raise InputError(reason, "test_share")
    if isinstance(config.samples, tuple):
        counts = np.array(config.samples, np.int64)
    elif (sample_count := config.samples or train_count) > MAX_SAMPLE_COUNT:
        raise InputError(f"is missing, and `data` has more than {MAX_SAMPLE_COUNT:,} samples. Add it.", "samples")
    else:
        rng, alpha = create_rng(seed, RandomStream.DATA, _SIZE_SUBSTREAM), config.alpha
        counts = sample_client_sizes(rng, sample_count, uav_count, alpha if config.is_skewed("amounts") else None)
    if dataset is None or not config.train:
        return DataPartition(counts)
    if counts.sum() > train_count:
        reason = f"totals {counts.sum():,}, but `data` has {train_count:,} training samples."
        raise InputError(f"{reason} Decrease it, or set train = false.", "samples")
    permutation = create_rng(seed, RandomStream.DATA, _HOLDOUT_SUBSTREAM).permutation(row_count)
    rows = permutation[holdout_count : holdout_count + counts.sum()]
    if config.is_skewed("labels"):
        rng = create_rng(seed, RandomStream.DATA, _LABEL_SUBSTREAM)
        rows = rows[sample_label_skewed_order(rng, dataset.labels[rows], counts, config.alpha)]
    return DataPartition(counts, dataset, rows, test_dataset or select_rows(dataset, permutation[:holdout_count]))


def select_rows(dataset: LabelledDataset, row_indices: Ints) -> LabelledDataset:
    return dataset._replace(features=dataset.features[row_indices], labels=dataset.labels[row_indices])


def compute_test_overlap_fraction(train: LabelledDataset, test: LabelledDataset) -> float:
    """Return the fraction of the samples in `test` that also occur in `train`."""
    train_hashes = {hash(row.astype(np.float32).tobytes()) for row in train.features}
    return sum(hash(row.astype(np.float32).tobytes()) in train_hashes for row in test.features) / len(test.labels)


def _read_datasets(config: FederatedMissionConfig) -> tuple[LabelledDataset | None, LabelledDataset | None]:
    paths = [source.path for source in (config.data, config.test_data) if isinstance(source, InputFile)]
    if config.label_column and "CSV" not in map(files.detect_file_format, paths):
        raise InputError("has no effect without a CSV file. Remove it.", "label_column")
    train, test = _read_dataset(config, "train"), _read_dataset(config, "test")
    if train and test:
        if train.feature_names and test.feature_names and train.feature_names != test.feature_names:
            for name in (name for name in train.feature_names if name not in test.feature_names):
                raise InputError(f'lacks the column "{name}" of `data`. Use the same columns in both.', "test_data")
            column_indices = [test.feature_names.index(name) for name in train.feature_names]
            test = test._replace(features=test.features[:, column_indices], feature_names=train.feature_names)
        if train.class_names != test.class_names:
            test = _match_class_names(test, train.class_names)
        train_scale, test_scale = _estimate_feature_scale(train), _estimate_feature_scale(test)
        if max(train_scale, test_scale) > _MAX_SCALE_RATIO * min(train_scale, test_scale):
            reason = f"has a mean absolute value of {test_scale:.3g}, but that of `data` is {train_scale:.3g}."
            raise InputError(f"{reason} Normalise both data sets to the same range.", "test_data")
    return train, test


def _match_class_names(test: LabelledDataset, class_names: tuple[str, ...]) -> LabelledDataset:
    """Return `test` with its labels as indices into `class_names`, the classes of `data`."""
    if not class_names or not test.class_names:
        raise InputError("and `data` must both have labels as text, or both as numbers. Convert one.", "test_data")
    indices_by_name = {normalize_label(name): index for index, name in enumerate(class_names)}
    for name in (name for name in test.class_names if normalize_label(name) not in indices_by_name):
        suggestion = format_suggestion(name, class_names)
        raise InputError(f'has the label "{name:.60}", which does not occur in `data`. {suggestion}', "test_data")
    class_indices = np.array([indices_by_name[normalize_label(name)] for name in test.class_names])
    return test._replace(labels=class_indices[test.labels], class_names=class_names)


def _estimate_feature_scale(dataset: LabelledDataset) -> float:
    return float(np.abs(dataset.features[:: 1 + len(dataset.labels) // 1000].astype(float)).mean())


def _read_dataset(config: FederatedMissionConfig, split: DatasetSplitName) -> LabelledDataset | None:
    data_key, labels_key = ("data", "labels") if split == "train" else ("test_data", "test_labels")
    data_file, labels_file = getattr(config, data_key), getattr(config, labels_key)
    if not isinstance(data_file, InputFile):
        if data_file is None or not config.train:
            return None
        with add_error_context(data_key):
            return _validate_dataset(_read_cached(files.load_mnist_subset), config)
    if (file_format := files.detect_file_format(data_file.path)) == "IDX":
        config.require_keys(labels_key, required_by="an IDX file of images")
        dataset = _read_cached(files.read_idx, data_file.path, labels_file.path)
    elif labels_file:
        raise InputError(f"has no effect, as {data_file.path.name} is not an IDX file. Remove it.", labels_key)
    elif file_format == "npz":
        dataset = _read_cached(files.read_npz, data_file.path, split)
    else:
        dataset = _read_cached(files.read_csv, data_file.path, config.label_column, config.layers[-1])
    return _validate_dataset(dataset, config, data_file.path, (labels_file or data_file).path)


def _read_cached(reader: Callable[..., LabelledDataset], *arguments: Any) -> LabelledDataset:
    """Call `reader`, or reuse its result if the files are unchanged: a study prepares many runs on the same files."""
    stats = [argument.stat() for argument in arguments if isinstance(argument, Path)]
    return _call_reader(reader, arguments, tuple((stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size) for stat in stats))


@lru_cache(maxsize=2)
def _call_reader(reader: Callable[..., LabelledDataset], arguments: Any, cache_key: object) -> LabelledDataset:
    return reader(*arguments)


def _validate_dataset(
    dataset: LabelledDataset, config: FederatedMissionConfig, path: Path | None = None, labels_path: Path | None = None
) -> LabelledDataset:
    """Return `dataset`, or raise InputError if its features or labels do not match `config.layers`."""
    features, labels, input_size, class_count = dataset.features, dataset.labels, config.layers[0], config.layers[-1]
    if not len(labels):
        raise InputError("has no samples. Use a file with at least one.", file=path)
    if (feature_count := features.shape[1]) != input_size:
        reason = f"has {feature_count:,} features per sample, but the network's input size is {input_size:,}."
        raise InputError(f"{reason} Set federated.layers.0 to {feature_count}, or correct the data.", file=path)
    if features.dtype.kind == "f" and not max(-float(features.min()), float(features.max())) <= _MAX_FEATURE_VALUE:
        row = (~(np.abs(features, dtype=float) <= _MAX_FEATURE_VALUE)).any(axis=1).argmax()
        reason = f"sample {row + 1:,} has a value that is missing or outside ±{_MAX_FEATURE_VALUE:g}."
        raise InputError(f"{reason} Correct or remove the sample.", file=path)
    if (name_count := len(dataset.class_names)) > class_count:
        reason = (
            f"has {name_count:,} classes ({', '.join(dataset.class_names):.200}), but the network has {class_count}."
        )
        raise InputError(f"{reason} Correct the labels, or the last entry of federated.layers.", file=labels_path)
    for row in np.flatnonzero(~((labels >= 0) & (labels < class_count) & (labels == np.floor(labels))))[:1]:
        reason = f"sample {row + 1:,} has the label {labels[row]:g}, but the class indices are 0 to {class_count - 1}."
        raise InputError(f"{reason} Correct the labels, or the last entry of federated.layers.", file=labels_path)
    return dataset
