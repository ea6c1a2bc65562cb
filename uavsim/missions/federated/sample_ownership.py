"""The owner of each sample, as UAVs collect and transfer samples."""

import numpy as np

from uavsim.arrays import Floats, Ints

_UNCOLLECTED = -1


class SampleOwnership:
    """Each UAV starts with `initial_counts` of its `assigned_counts`, and collects the remainder at a constant rate."""

    def __init__(self, assigned_counts: Ints, initial_counts: Ints, collection_s: float, max_counts: Ints) -> None:
        self.sample_counts, self.collected_counts = np.zeros_like(assigned_counts), np.zeros_like(assigned_counts)
        self._owners = np.full(assigned_counts.sum(), _UNCOLLECTED, np.int16)
        self._first_ids = assigned_counts.cumsum() - assigned_counts
        self._initial_counts, self._collectable_counts = initial_counts, assigned_counts - initial_counts
        self._collection_s, self._max_counts = collection_s, max_counts
        self.collect_samples(np.zeros(len(assigned_counts)))

    @property
    def free_sample_capacity(self) -> Ints:
        return self._max_counts - self.sample_counts

    def collect_samples(self, uptime_s: Floats) -> None:
        """Add the samples that each UAV collects in `uptime_s`. Samples beyond its free capacity are deferred."""
        collected_fraction = np.minimum(uptime_s / self._collection_s, 1)
        due_counts = self._initial_counts + (self._collectable_counts * collected_fraction + 1e-9).astype(np.int64)
        new_counts = np.minimum(due_counts - self.collected_counts, self.free_sample_capacity).clip(0)
        for uav in np.flatnonzero(new_counts):
            first_id = self._first_ids[uav] + self.collected_counts[uav]
            self._owners[first_id : first_id + new_counts[uav]] = uav
        self.sample_counts += new_counts
        self.collected_counts += new_counts

    def group_samples_by_uav(self) -> list[Ints]:
        """Return the ids of the samples that each UAV owns."""
        collected_ids = np.argsort(self._owners, kind="stable")[len(self._owners) - self.sample_counts.sum() :]
        return np.split(collected_ids, self.sample_counts.cumsum()[:-1])

    def transfer_samples(self, transfer_counts: Ints, rng: np.random.Generator) -> None:
        """Reassign `transfer_counts[sender, receiver]` random samples. Received samples are not forwarded."""
        for sender, sample_ids in enumerate(self.group_samples_by_uav()):
            if sent_count := transfer_counts[sender].sum():
                receivers = np.repeat(np.arange(len(transfer_counts)), transfer_counts[sender])
                self._owners[rng.choice(sample_ids, sent_count, replace=False)] = receivers
        self.sample_counts += transfer_counts.sum(axis=0) - transfer_counts.sum(axis=1)
