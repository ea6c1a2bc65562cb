"""The data of a recipe: read or simulated, split by person, and divided into windows."""

from dataclasses import dataclass, replace

from uavsim.errors import InputError, add_error_context
from uavsim.learning.sensing.inertial import GroundTruthMotion
from uavsim.learning.sensing.reader import read_recordings
from uavsim.learning.sensing.recordings import UNLABELLED, RecordingDataset, split_by_person
from uavsim.learning.sensing.windows import SensingPreprocessing, WindowDataset, extract_windows, fit_standardisation
from uavsim.training.sensing.flights import simulate_recordings
from uavsim.training.sensing.options import SensingDataConfig
from uavsim.world.random_streams import RandomStream, create_rng


@dataclass(frozen=True, eq=False)
class SensingData:
    """The labelled windows of each split. For regression, held-out windows do not overlap, so no interval repeats."""

    train: WindowDataset
    validation: WindowDataset  # may be empty
    test: WindowDataset
    unlabelled_pool: WindowDataset  # `train` with its labels removed, then the training windows that had no label
    recordings: dict[str, RecordingDataset]  # by split name
    motions: dict[str, GroundTruthMotion]  # by recording name; empty unless the data is synthetic


@add_error_context("options.data")
def load_sensing_data(config: SensingDataConfig, seed: int) -> SensingData:
    motions: dict[str, GroundTruthMotion] = {}
    if config.file:
        dataset = read_recordings(config.file.path, config.to_recording_columns())
    else:
        has_labels = config.synthetic == "manoeuvres"
        dataset, motions = simulate_recordings(config.flight_count, config.duration_s, seed, has_labels=has_labels)
    holdouts = {"test": config.test, "validation": config.validation}
    splits = split_by_person(dataset, holdouts, create_rng(seed, RandomStream.DATA))
    preprocessing = SensingPreprocessing(
        dataset.sensors, config.interval_s, config.point_count, config.interval_count, dataset.classes, dataset.targets
    )
    all_windows, labelled_windows = {}, {}
    for split, recordings in splits.items():
        stride = config.stride if dataset.classes or split == "train" else None
        windows = all_windows[split] = extract_windows(recordings, preprocessing, stride)
        labelled_windows[split] = windows[windows.labels != UNLABELLED] if dataset.classes else windows
        if recordings.entries and not len(labelled_windows[split]):
            reason = f"{config.interval_s:g} s is longer than every labelled segment of the {split} recordings."
            raise InputError(f"{reason} Check time_unit and the labels, or reduce interval.", "interval")
    preprocessing = fit_standardisation(all_windows["train"])
    pool = all_windows["train"][(all_windows["train"].labels == UNLABELLED).argsort(stable=True)]
    pool = replace(pool, preprocessing=preprocessing, labels=pool.labels.clamp(max=UNLABELLED))
    datasets = {split: replace(windows, preprocessing=preprocessing) for split, windows in labelled_windows.items()}
    return SensingData(datasets["train"], datasets["validation"], datasets["test"], pool, splits, motions)
