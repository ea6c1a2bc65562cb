"""Sensor recordings of any length and sample rate, and their split by person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from uavsim.arrays import Floats, Ints
from uavsim.errors import InputError, format_suggestion

UNLABELLED = -1
type SensorColumns = Mapping[str, tuple[str, ...]]  # column names by sensor name
type HoldoutSpec = float | Sequence[str]  # a fraction of all persons, or their ids


@dataclass(frozen=True, eq=False)
class SensorRecording:
    """Rows in time order. A cell is NaN where its sensor has no sample, so sample rates may differ between sensors."""

    name: str
    person_id: str  # the grouping key of the split: a person, an airframe or the recording name
    times_s: Floats
    readings: Floats  # (row, axis), with the axes of each sensor adjacent
    labels: Ints | None = None  # by row: a class index, or UNLABELLED
    targets: Floats | None = None  # (row, target)


@dataclass(frozen=True, eq=False)
class RecordingDataset:
    """Recordings from the same sensors, with `classes` for classification or `targets` for regression."""

    sensors: SensorColumns
    entries: tuple[SensorRecording, ...]
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()

    @property
    def person_ids(self) -> list[str]:
        return list(dict.fromkeys(recording.person_id for recording in self.entries))


def split_by_person(
    dataset: RecordingDataset, holdouts: Mapping[str, HoldoutSpec], rng: np.random.Generator
) -> dict[str, RecordingDataset]:
    """Return a split for each of `holdouts`, and the remainder as "train". Each person is in exactly one split."""
    person_ids = dataset.person_ids
    split_by_id = dict.fromkeys(person_ids, "train")
    for split, holdout in holdouts.items():
        for person_id in () if isinstance(holdout, float) else holdout:
            if person_id not in split_by_id:
                suggestion = format_suggestion(person_id, person_ids[:50])
                raise InputError(f'"{person_id}" is not in the data. {suggestion}', split)
            if split_by_id[person_id] not in ("train", split):
                reason = f'"{person_id}" is also listed in `{split_by_id[person_id]}`. Remove one entry.'
                raise InputError(reason, split)
            split_by_id[person_id] = split
    stratified_ids = _shuffle_within_strata(dataset, rng)
    for split, holdout in holdouts.items():
        if isinstance(holdout, float) and holdout:
            candidates = [person_id for person_id in stratified_ids if split_by_id[person_id] == "train"]
            holdout_count = min(len(candidates), max(1, round(holdout * len(person_ids))))
            for index in range(holdout_count):
                split_by_id[candidates[(2 * index + 1) * len(candidates) // (2 * holdout_count)]] = split
    if "train" not in split_by_id.values():
        reason = f"leaves no training data: all {len(person_ids)} persons or recordings are held out."
        raise InputError(f"{reason} Decrease `test` or `validation`, or add recordings.", "test")
    recordings_by_split: dict[str, list[SensorRecording]] = {split: [] for split in ("train", *holdouts)}
    for recording in dataset.entries:
        recordings_by_split[split_by_id[recording.person_id]].append(recording)
    return {split: replace(dataset, entries=tuple(recordings)) for split, recordings in recordings_by_split.items()}


def _shuffle_within_strata(dataset: RecordingDataset, rng: np.random.Generator) -> list[str]:
    """Return shuffled person ids grouped by their label sets, so that an evenly spaced sample covers every class."""
    person_ids = sorted(dataset.person_ids)
    label_sets: dict[str, set[int]] = {person_id: set() for person_id in person_ids}
    for recording in dataset.entries:
        if recording.labels is not None:
            label_sets[recording.person_id] |= set(np.unique(recording.labels).tolist())
    rng.shuffle(person_ids)
    return sorted(person_ids, key=lambda person_id: sorted(label_sets[person_id]))
