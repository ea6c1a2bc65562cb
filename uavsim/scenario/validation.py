"""Validation of a scenario document, which continues after an error to report all independent errors at once."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import ValidationError

from uavsim.errors import InputError, combine_errors, find_closest_name
from uavsim.io.documents import convert_validation_error
from uavsim.scenario.config_model import SKIP_CONSISTENCY_CHECKS, drop_misspelt_keys
from uavsim.scenario.missions import (
    DEFAULT_MISSION,
    find_missions,
    find_shared_mission_errors,
    find_top_level_errors,
    load_mission_class,
)
from uavsim.scenario.partial import build_partial_config, is_key_available, iterate_tables, remove_attributes, run_check
from uavsim.scenario.schema import Scenario


def validate_scenario(document: Mapping[str, Any], scenario_class: type[Scenario], source_name: str) -> Scenario:
    """Return `document` as a `scenario_class`. If it is invalid, the InputError includes the mission's errors."""
    valid_keys = scenario_class.get_field_names_by_key().keys()
    values = {key: value for key, value in document.items() if key in valid_keys}
    if errors := find_top_level_errors(document, scenario_class):
        other_missions = find_missions().keys() - valid_keys - {DEFAULT_MISSION}
        if any(find_closest_name(item.key, [*valid_keys, *other_missions]) in other_missions for item in errors):
            raise combine_errors(errors)  # the mission is ambiguous, and it determines which keys are valid
        try:
            scenario_class.model_validate(values, context=SKIP_CONSISTENCY_CHECKS)
        except ValidationError as error:
            unknown_keys = [item.key for item in errors]
            errors += drop_misspelt_keys(convert_validation_error(error), unknown_keys, valid_keys - values.keys())
    else:
        try:
            return scenario_class.from_document(values, source_name)
        except InputError as error:
            errors = error.list_errors()
    scenario = build_partial_config(scenario_class, values, [item.key for item in errors if item.file is None])
    _collect_remaining_errors(scenario, errors)
    raise combine_errors(errors)


def _collect_remaining_errors(scenario: Scenario, errors: list[InputError]) -> None:
    """Run each check on the partial `scenario`, from single tables to the mission, and append to `errors`."""

    def add_errors(new_errors: list[InputError]) -> None:
        for item in new_errors:
            item.file = None if item.file == scenario.source_name else item.file  # the caller adds the source's name
        new_errors = [item for item in new_errors if item.file or is_key_available(scenario, item.key)]
        errors.extend(new_errors)
        for item in new_errors:
            if item.file is None and item.key:
                remove_attributes(scenario, item.key)

    for key, table in iterate_tables(scenario):
        add_errors(run_check(table.check_ignored_keys, key) or run_check(table.check_consistency, key))
    add_errors(run_check(scenario.check_ignored_keys))
    if limit_errors := run_check(scenario.check_limits):
        add_errors(limit_errors)
        return  # the remaining checks could exhaust time or memory
    for check in scenario.list_cross_table_checks():
        add_errors(run_check(check))
    is_within_limits = False
    with suppress(AttributeError):
        scenario.check_limits()
        is_within_limits = True
    if is_within_limits:
        add_errors(run_check(partial(load_mission_class(scenario.mission), scenario)))
    add_errors(find_shared_mission_errors(scenario, include_world=is_within_limits))
