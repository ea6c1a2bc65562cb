"""Random redistribution problems, for testing solvers."""

import numpy as np

from uavsim.problems.redistribution.problem import RedistributionProblem


def random_redistribution(
    rng: np.random.Generator,
    uav_count: int = 10,
    sample_count: int = 60_000,
    *,
    alpha: float | None = 1.0,
    transfer_s: float = 1e-3,
    linked_share: float = 1.0,
    room: int | None = None,
) -> RedistributionProblem:
    """Return a problem with heterogeneous UAVs in a square. The nearest `linked_share` of all pairs have a link.

    The UAVs' fractions of the samples follow a Dirichlet distribution, or are equal if `alpha` is None. A sample takes
    about `transfer_s` to send, and 7 ms of training per round.
    """
    sample_fractions = np.full(uav_count, 1 / uav_count) if alpha is None else rng.dirichlet(np.full(uav_count, alpha))
    positions = rng.random((uav_count, 2))
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    link_range = np.quantile(distances[np.triu_indices(uav_count, 1)], linked_share) if uav_count > 1 else 0
    return RedistributionProblem.from_arrays(
        rounds=int(rng.integers(5, 21)),
        samples=rng.multinomial(sample_count, sample_fractions),
        compute_s_per_sample=3e7 / (rng.normal(7e8, 5e7, uav_count) * rng.uniform(4, 8, uav_count)),
        fixed_s=rng.uniform(0.5, 1.5, uav_count) * min(1, sample_count / uav_count / 1000),
        transfer_s_per_sample=np.where(distances <= link_range, transfer_s * (0.3 + 2 * distances**2), np.inf),
        room=None if room is None else rng.integers(0, room + 1, uav_count),
    )
