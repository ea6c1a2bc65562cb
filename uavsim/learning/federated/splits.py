"""Partitions of samples among clients: even, or skewed by a Dirichlet distribution."""

import numpy as np

from uavsim.arrays import Floats, Ints


def apportion_by_largest_remainder(total: int, weights: Floats) -> Ints:
    """Return integers that sum to `total`, in proportion to `weights`."""
    quotas = total * (weights / weights.sum())
    counts: Ints = quotas.astype(np.int64)
    counts[np.argsort(counts - quotas, kind="stable")[: total - counts.sum()]] += 1
    return counts


def sample_client_sizes(rng: np.random.Generator, sample_count: int, client_count: int, alpha: float | None) -> Ints:
    """Return each client's sample count: Dirichlet with concentration `alpha`, or even if `alpha` is None."""
    weights = np.ones(client_count) if alpha is None else rng.dirichlet(np.full(client_count, alpha))
    return apportion_by_largest_remainder(sample_count, weights)


def sample_label_skewed_order(rng: np.random.Generator, labels: Ints, client_sizes: Ints, alpha: float) -> Ints:
    """Return a permutation of the samples whose consecutive slices of `client_sizes` have Dirichlet class weights.

    Clients are processed in random order. If a class has no samples left, its quota goes to the other classes.
    """
    _, classes, remaining_counts = np.unique(labels, return_inverse=True, return_counts=True)
    class_order, class_ends = np.argsort(classes, kind="stable"), remaining_counts.cumsum()
    indices_by_client = [np.empty(0, np.int64)] * len(client_sizes)
    for client in rng.permutation(len(client_sizes)):
        weights, counts = rng.dirichlet(np.full(len(class_ends), alpha)) + 1e-12, np.zeros_like(remaining_counts)
        while missing_count := client_sizes[client] - counts.sum():
            added_counts = apportion_by_largest_remainder(missing_count, weights * (counts < remaining_counts))
            counts = np.minimum(counts + added_counts, remaining_counts)
        slices = zip(class_ends - remaining_counts, counts, strict=True)
        indices = np.concatenate([class_order[start : start + count] for start, count in slices])
        indices_by_client[client] = rng.permutation(indices)
        remaining_counts = remaining_counts - counts
    return np.concatenate(indices_by_client)
