"""The scenario's `radio` table."""

from collections.abc import Mapping
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, PlainValidator

from uavsim.errors import InputError
from uavsim.io.input_files import InputFile, is_code_reference
from uavsim.scenario import channel, limits, units
from uavsim.scenario.base import BaseScenario
from uavsim.scenario.config_model import (
    CASE_INSENSITIVE,
    IDENTITY_SERIALIZER,
    CodeReference,
    ConfigModel,
    FileReference,
    PositiveCount,
    PositiveNumber,
    StrictFlag,
    build_keyword_validator,
    define_key,
    find_inapplicable_keys,
)
from uavsim.scenario.mobility import MobilityConfig

MAX_RADIO_STEP_COUNT = 10_000_000

Medium = Literal["csma", "sinr", "ofdma", "half_duplex", "shared", "ideal"]
RoutingName = Literal["min_airtime", "min_hops", "widest"]

_EXTRA_LOSS_KEYS = ("shadowing", "fading", "doppler", "foliage", "foliage_model", "buildings_loss", "losses", "step")
_LINK_BUDGET_KEYS = ("frequency", "bandwidth", "noise_density", "coding", "streams", "min_snr", *_EXTRA_LOSS_KEYS)
_LINE_OF_SIGHT_KEYS = ("los_a", "los_b", "los_loss", "nlos_loss")
_KEYS_BY_MODEL = {
    "al_hourani": (*_LINK_BUDGET_KEYS, *_LINE_OF_SIGHT_KEYS, "environment", "air_to_air"),
    "free_space": _LINK_BUDGET_KEYS,
    "3gpp": (*_LINK_BUDGET_KEYS, "cell", "line_of_sight"),
    "measured_loss": (*_LINK_BUDGET_KEYS, "file", "air_file"),
    "measured_rate": ("file", "air_file"),
    "fixed": ("rate",),
}
_KEYS_BY_CODING = {"shannon": ("noise_density", "min_snr"), "wifi": ("streams",)}
_KEYS_BY_MEDIUM = dict.fromkeys(get_args(Medium), ()) | {"csma": ("aggregation",), "sinr": ("channels",)}
_WIFI_BANDWIDTHS_HZ = (20e6, 40e6, 80e6, 160e6)
_SNR = units.Dimension("an SNR", "-7 dB", {"dB": 1})
_STRING_TO_LIST = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def _parse_routing(value: object) -> str | InputFile:
    if not isinstance(value, str) or is_code_reference(value):
        return InputFile.from_reference(value, is_code=True)
    if value.lower() not in (names := get_args(RoutingName)):
        raise InputError(f'must be {", ".join(names)} or "my_file.py:name", not "{value:.60}".')
    return value.lower()


class RadioConfig(ConfigModel):
    """Link rates, medium access and routing."""

    model: Annotated[
        Literal["al_hourani", "free_space", "3gpp", "measured_loss", "measured_rate", "fixed"], CASE_INSENSITIVE
    ] = define_key("al_hourani", doc="The path loss model, or the source of link rates", source="DRL-RLD")
    frequency_hz: units.Frequency = define_key(2.4e9, "frequency", doc="Carrier frequency", source="Azmy")
    bandwidth_hz: units.Frequency = define_key(20e6, "bandwidth", doc="Channel width", source="IEEE 802.11")
    power_w: units.Power = define_key(
        0.1, "power", doc="Transmit power. Under `fixed` and `measured_rate` it affects only energy", source="DRL-RLD"
    )
    noise_w_per_hz: units.NoiseDensity = define_key(4e-21, "noise_density", doc="Noise density", source="DRL-RLD")
    environment: Annotated[Literal["suburban", "urban", "dense_urban", "high_rise"], CASE_INSENSITIVE] = define_key(
        "suburban", doc="`al_hourani`: sets the next four keys", source="DRL-RLD"
    )
    los_a: PositiveNumber | None = define_key(None, doc="`al_hourani`: a in the line-of-sight probability")
    los_b: PositiveNumber | None = define_key(None, doc="`al_hourani`: b in the line-of-sight probability")
    los_loss_db: units.Loss | None = define_key(None, "los_loss", doc="`al_hourani`: excess loss in line of sight")
    nlos_loss_db: units.Loss | None = define_key(
        None, "nlos_loss", doc="`al_hourani`: excess loss in non-line of sight"
    )
    air_to_air: Annotated[Literal["free_space", "same"], CASE_INSENSITIVE] = define_key(
        "free_space", doc="`al_hourani`: the loss between UAVs; DRL-RLD uses `same`", source="our choice"
    )
    cell: Annotated[Literal["rural", "urban_macro", "urban_micro"], CASE_INSENSITIVE] = define_key(
        "rural", doc="`3gpp`: TR 36.777's RMa-AV, UMa-AV or UMi-AV", source="our choice"
    )
    line_of_sight: Annotated[Literal["mean", "drawn", "always", "never"], CASE_INSENSITIVE] = define_key(
        "mean",
        doc="`3gpp`: weight both losses by its probability, sample it per position, or fix it",
        source="our choice",
    )
    file: FileReference | None = define_key(
        None, doc="`measured_loss`, `measured_rate`: a CSV file of loss or rate against distance"
    )
    air_file: FileReference | None = define_key(None, doc="Overrides `file` for links between UAVs")
    coding: Annotated[Literal["shannon", "wifi"], CASE_INSENSITIVE] = define_key(
        "wifi", doc="802.11ac's rate steps at 20, 40, 80 or 160 MHz, or the papers' capacity bound", source="our choice"
    )
    streams: Annotated[PositiveCount, Field(le=8)] = define_key(1, doc="`wifi`: spatial streams", source="our choice")
    min_snr_db: Annotated[
        float | Literal["none"], build_keyword_validator("none", _SNR.parse_quantity), IDENTITY_SERIALIZER
    ] = define_key(-7.0, "min_snr", doc="`shannon`: there is no link below this SNR", source="our choice")
    rate_bps: units.DataRate | None = define_key(None, "rate", doc="`fixed`: the rate of every link")
    range_m: units.Length | None = define_key(None, "range", doc="Maximum length of a link")
    medium: Annotated[Medium, CASE_INSENSITIVE] = define_key(
        "csma",
        doc="[How hops contend](../explanation/radio.md#media). Default without `wifi`: `half_duplex`",
        source="our choice",
    )
    aggregation: StrictFlag = define_key(True, doc="`csma`: whether frames form A-MPDUs", source="IEEE 802.11")
    channels: PositiveCount = define_key(1, doc="`sinr`: the number of channels of `bandwidth`", source="our choice")
    routing: Annotated[RoutingName | InputFile, PlainValidator(_parse_routing), IDENTITY_SERIALIZER] = define_key(
        "min_airtime", doc='What routes optimise, or a custom function as "my_file.py:name"', source="our choice"
    )
    shadowing: channel.ShadowingConfig | None = None
    fading: channel.FadingConfig | None = None
    doppler: channel.DopplerConfig | None = None
    buildings: Annotated[tuple[channel.BuildingConfig, ...], Field(max_length=channel.MAX_OBSTACLE_COUNT)] = ()
    buildings_file: FileReference | None = define_key(
        None, doc="[GeoJSON outlines](../how-to/terrain.md#buildings-from-a-map) with `height` or `building:levels`"
    )
    buildings_loss_db: units.Loss | None = define_key(
        None, "buildings_loss", doc="Attenuation by each building of `buildings_file`. Default: the link is blocked"
    )
    foliage: Annotated[tuple[channel.FoliageConfig, ...], Field(max_length=channel.MAX_OBSTACLE_COUNT)] = ()
    foliage_model: Annotated[Literal["weissberger", "itu_p833"], CASE_INSENSITIVE] = define_key(
        "weissberger", doc="The model of foliage attenuation", source="our choice"
    )
    losses: Annotated[tuple[CodeReference, ...], _STRING_TO_LIST] = define_key(
        (), doc='Custom loss terms of the link budget, each as "my_file.py:name"'
    )
    step_s: units.Duration | None = define_key(
        None, "step", doc="Update interval of `fading` and `losses`. Default: `mobility.step` (1 s in a static swarm)"
    )

    def model_post_init(self, context: object) -> None:
        if not (self.is_wifi or self.is_key_set("medium")):
            self.__dict__["medium"] = "half_duplex"

    @property
    def has_link_budget(self) -> bool:
        """Whether link rates are computed from received power."""
        return self.model not in ("fixed", "measured_rate")

    @property
    def is_wifi(self) -> bool:
        return self.coding == "wifi" and self.has_link_budget

    @property
    def has_rate_sharing(self) -> bool:
        """Whether a hop's rate depends on the other running hops."""
        return self.medium in ("csma", "sinr", "ofdma")

    @property
    def is_time_varying(self) -> bool:
        """Whether links can change while all nodes are stationary."""
        return self.fading is not None or bool(self.losses)

    def get_ignored_keys(self) -> Mapping[str, str]:
        ignored_keys = find_inapplicable_keys("model", self.model, _KEYS_BY_MODEL)
        ignored_keys |= find_inapplicable_keys("medium", self.medium, _KEYS_BY_MEDIUM)
        ignored_keys = find_inapplicable_keys("coding", self.coding, _KEYS_BY_CODING) | ignored_keys
        if all(self.is_key_set(key) for key in _LINE_OF_SIGHT_KEYS):
            ignored_keys.setdefault("environment", "all of " + ", ".join(_LINE_OF_SIGHT_KEYS))
        if not self.buildings_file:
            ignored_keys.setdefault("buildings_loss", "no radio.buildings_file")
        if not self.foliage:
            ignored_keys.setdefault("foliage_model", "no radio.foliage")
        if not self.is_time_varying:
            ignored_keys.setdefault("step", "neither radio.fading nor radio.losses")
        return ignored_keys

    def check_consistency(self) -> None:
        setting = f'model = "{self.model}"'
        self.require_keys(*{"rate", "file"}.intersection(_KEYS_BY_MODEL[self.model]), required_by=setting)
        if self.is_wifi and self.bandwidth_hz not in _WIFI_BANDWIDTHS_HZ:
            reason = f'must be 20, 40, 80 or 160 MHz with coding = "wifi", not {self.bandwidth_hz / 1e6:g} MHz.'
            raise InputError(f'{reason} Use coding = "shannon" for other bandwidths.', "bandwidth")
        if self.has_rate_sharing and not self.has_link_budget:
            reason = f'"{self.medium}" requires received powers, which {setting} does not give.'
            raise InputError(f'{reason} Use "half_duplex", "shared" or "ideal", or a path loss model.', "medium")
        if self.medium == "csma" and not self.is_wifi:
            raise InputError('"csma" requires coding = "wifi". Set that, or use medium = "half_duplex".', "medium")
        if self.fading and self.doppler and self.doppler.k_factor_db is not None:
            raise InputError("has no effect with radio.fading, whose K factor applies. Remove it.", "doppler.k_factor")
        for index, building in enumerate(self.buildings):
            if building.loss_db is not None and not self.has_link_budget:
                reason = f"has no effect with {setting}, in which a building always blocks the link. Remove it."
                raise InputError(reason, f"buildings.{index}.loss")

    def check_against_scenario(self, scenario: BaseScenario, mobility: MobilityConfig) -> None:
        """Raise InputError if the transmitters of `scenario`, or `mobility`, conflict with this table."""
        for prefix, transmitter in ({"ground": scenario.ground} | scenario.sensors_by_key).items():
            if not self.has_link_budget and transmitter.power_w is not None:
                raise InputError(f'has no effect with radio.model = "{self.model}". Remove it.', f"{prefix}.power")
        is_mobile = mobility.is_mobile or scenario.has_mobile_users
        if self.doppler and not is_mobile:
            raise InputError(f'has no effect with mobility.model = "{mobility.model}". Remove it.', "radio.doppler")
        if self.is_time_varying:
            step_s = self.step_s or mobility.step_s
            limits.check_min_interval(step_s, "radio.step")
            step_count = scenario.horizon_s / step_s
            limits.check_limit(MAX_RADIO_STEP_COUNT, step_count, "steps", "radio.step", limits.INTERVAL_HINT)
            if is_mobile and not limits.is_whole_multiple(max(step_s, mobility.step_s), min(step_s, mobility.step_s)):
                reason = f"must be a whole multiple or a whole fraction of mobility.step = {mobility.step_s:g} s"
                raise InputError(f"{reason}, not {step_s:g} s.", "radio.step")
