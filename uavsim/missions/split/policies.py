"""Policies, which decide from the state of a sensor's route whether it sends its code or uses its early exit."""

from collections.abc import Callable
from typing import NamedTuple


class Link(NamedTuple):
    """A sensor's current route to the server. Without a route, `hops` is 0 and `erasure` is 1."""

    sensor: int
    hops: int
    snr_db: float
    erasure: float
    server_mse: float  # the standardised validation error in this channel state
    exit_mse: float
    pays: bool  # whether the model's offloading rule would send


type TransmissionPolicy = Callable[[Link], bool]  # returns whether to send

POLICIES: dict[str, TransmissionPolicy] = {
    "adaptive": lambda link: link.hops > 0 and link.pays,
    "always_send": lambda link: True,
    "always_exit": lambda link: False,
}
