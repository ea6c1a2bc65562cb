"""The tables, defaults and descriptions of keys, read from the config classes."""

import math
from importlib import metadata
from typing import Literal, get_args, get_origin

from pydantic import create_model

from uavsim.missions.inference.config import InferenceScenario
from uavsim.scenario import Scenario
from uavsim.scenario.config_model import ConfigModel
from uavsim.scenario.devices import Device, load_device_presets
from uavsim.scenario.missions import DEFAULT_MISSION, get_scenario_class

# A default is shown in the first unit whose factor is at most the default, or else in the last unit.
UNIT_FACTORS_BY_SUFFIX = {
    "_w_per_hz": {"W/Hz": 1},
    "_kg_per_m3": {"kg/m3": 1},
    "macs_per_s": {"GMAC/s": 1e9, "MMAC/s": 1e6},
    "_hz": {"GHz": 1e9, "MHz": 1e6, "Hz": 1},
    "_radps": {"deg/s": math.pi / 180},
    "_rad": {"deg": math.pi / 180},
    "_bps": {"MB/s": 8e6},
    "_mps": {"m/s": 1},
    "_mps2": {"m/s2": 1},
    "_db": {"dB": 1},
    "_m2": {"m2": 1},
    "_n": {"N": 1},
    "_w": {"W": 1},
    "_m": {"m": 1},
    "_s": {"s": 1},
}


def build_union_class():
    """Return a scenario class that has the keys of all built-in missions, none of which is required."""
    missions = metadata.distribution("uavsim").entry_points.select(group="uavsim.missions").names
    fields = {}
    for mission in (DEFAULT_MISSION, *sorted(missions - {DEFAULT_MISSION})):
        for name, field in get_scenario_class(mission).model_fields.items():
            if name not in Scenario.model_fields:
                fields[name] = (field.annotation | None, None) if field.is_required() else (field.annotation, field)
    return create_model("Scenario", __base__=Scenario, __doc__="Everything that determines a run.", **fields)


UNION_CLASS = build_union_class()


def find_config_classes(annotation, container=None):
    """Yield each config class in `annotation`, with the type of its container: tuple, dict or None."""
    if isinstance(annotation, type) and issubclass(annotation, ConfigModel) and annotation is not InferenceScenario:
        yield annotation, container
    origin = get_origin(annotation)
    for argument in get_args(annotation):
        yield from find_config_classes(argument, origin if origin in (tuple, dict) else container)


def walk_tables(config_class=UNION_CLASS, prefix="", heading="Top level"):
    """Yield the TOML heading and the class of `config_class` and of each table nested in it."""
    yield heading, config_class
    for name, field in config_class.model_fields.items():
        for child_class, container in find_config_classes(field.annotation):
            key = prefix + (field.alias or name) + (".NAME" if container is dict else "")
            yield from walk_tables(child_class, f"{key}.", f"`[[{key}]]`" if container is tuple else f"`[{key}]`")


def list_choices(annotation):
    """Return the strings that a key of type `annotation` accepts by name."""
    if annotation is Device:
        return list(load_device_presets())
    if get_origin(annotation) is Literal:
        return [literal for literal in get_args(annotation) if isinstance(literal, str)]
    return [literal for argument in get_args(annotation) for literal in list_choices(argument)]


def format_with_unit(field_name, value):
    """Return `value` in scenario file syntax, with a unit selected by the suffix of `field_name`."""
    if isinstance(value, tuple):
        return [format_with_unit(field_name, item) for item in value]
    if field_name.endswith("_bytes"):
        return f"{value} B"
    factors = next((factors for suffix, factors in UNIT_FACTORS_BY_SUFFIX.items() if field_name.endswith(suffix)), None)
    if not factors or not isinstance(value, float):
        return value
    unit = next((unit for unit, factor in factors.items() if value >= factor), list(factors)[-1])
    return f"{value / factors[unit]:g} {unit}"


def format_default(field_name, field):
    """Return the default of `field` with its unit, or None if it has no default or an empty one."""
    has_default = not field.is_required() and not field.default_factory and field.default not in (None, (), {})
    return format_with_unit(field_name, field.default) if has_default else None


def format_description(field):
    """Return the description of `field`, followed by its choices unless the description lists them all."""
    choices = [f"`{literal}`" for literal in list_choices(field.annotation)]
    if all(choice in field.description for choice in choices):
        return field.description
    return f"{field.description}. {'One of' if len(choices) > 1 else 'May be'} {', '.join(choices)}"
