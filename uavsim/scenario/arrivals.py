"""The keys of an arrival process, which the streams of several missions share."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from uavsim.scenario import units
from uavsim.scenario.base import BaseScenario
from uavsim.scenario.config_model import CASE_INSENSITIVE, ConfigModel, Count, define_key, find_inapplicable_keys


class ArrivalConfig(ConfigModel):
    """The times at which work arrives at a source."""

    keys_by_arrivals: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "per_epoch": ("count",),
        "poisson": ("rate",),
        "periodic": ("rate", "offset", "jitter"),
        "times": ("times",),
    }
    arrivals: Annotated[Literal["per_epoch", "poisson", "periodic", "times"], CASE_INSENSITIVE] = define_key(
        "per_epoch", doc="The arrival process", source="DRL-RLD"
    )
    count: Count = define_key(1, doc="`per_epoch`: the requests at each epoch's start", source="our choice")
    rate_per_s: units.EventRate | None = define_key(None, "rate", doc="`poisson`, `periodic`: the rate of each source")
    offset_s: units.Time = define_key(
        0.0, "offset", doc="`periodic`: the time of the first arrival", source="our choice"
    )
    jitter_s: units.Time = define_key(
        0.0, "jitter", doc="`periodic`: each arrival is delayed by a uniform time of up to this", source="our choice"
    )
    times_s: tuple[units.Time, ...] | None = define_key(None, "times", doc="`times`: the arrival times")

    def compute_expected_count(self, scenario: BaseScenario) -> float:
        """Return the expected number of arrivals at each source."""
        if self.arrivals == "per_epoch":
            return self.count * scenario.epoch_count
        return len(self.times_s or ()) + (self.rate_per_s or 0) * scenario.duration_s

    def get_ignored_keys(self) -> Mapping[str, str]:
        return find_inapplicable_keys("arrivals", self.arrivals, self.keys_by_arrivals)

    def check_consistency(self) -> None:
        self.require_keys(*self.keys_by_arrivals[self.arrivals], required_by=f'arrivals = "{self.arrivals}"')
