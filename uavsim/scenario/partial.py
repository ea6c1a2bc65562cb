"""Partial scenarios, on which validation continues after an error without reporting its consequences.

A partial scenario lacks the attribute of each invalid key. A check that depends on one therefore raises
AttributeError, and is skipped.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from uavsim.errors import InputError, add_error_context, find_closest_name
from uavsim.scenario.config_model import SKIP_CONSISTENCY_CHECKS, ConfigModel


def build_partial_config[ConfigT: ConfigModel](
    config_class: type[ConfigT], document: Mapping[str, Any], invalid_keys: Sequence[str]
) -> ConfigT:
    """Return `document` as a `config_class` without the attributes that the dotted `invalid_keys` may affect."""
    valid_document = _copy_containers(dict(document))
    for key in invalid_keys:
        _remove_key(valid_document, key)
    config = config_class.model_construct()
    for key, name in config_class.get_field_names_by_key().items():
        if valid_document.get(key) is not None:
            adapter = _get_field_adapter(config_class, name)
            config.model_fields_set.add(name)
            try:
                vars(config)[name] = adapter.validate_python(valid_document[key], context=SKIP_CONSISTENCY_CHECKS)
            except ValidationError:
                vars(config).pop(name, None)
    for key in invalid_keys:
        remove_attributes(config, key)
    return config


@cache
def _get_field_adapter(config_class: type[ConfigModel], field_name: str) -> TypeAdapter[Any]:
    field: Any = config_class.model_fields[field_name]
    return TypeAdapter(Annotated[field.annotation, None, *field.metadata])


def _copy_containers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy_containers(item) for key, item in value.items()}
    return [_copy_containers(item) for item in value] if isinstance(value, list) else value


def _iterate_parents(root: Any, dotted_key: str) -> Iterator[tuple[Any, str]]:
    """Yield each container on the path to `dotted_key`, with the key in it, as far as the path exists."""
    with suppress(LookupError, TypeError, ValueError):
        for key in dotted_key.split("."):
            yield root, key
            if isinstance(root, ConfigModel):
                root = vars(root)[root.get_field_names_by_key()[key]]
            else:
                root = root[int(key) if isinstance(root, list | tuple) else key]


def _remove_key(document: dict[str, Any], dotted_key: str) -> None:
    table, key = [pair for pair in _iterate_parents(document, dotted_key) if isinstance(pair[0], dict)][-1]
    table.pop(key, None)


def _find_table(root: ConfigModel, dotted_key: str) -> tuple[ConfigModel, str]:
    """Return the innermost table on the path to `dotted_key`, and the key in it."""
    return [pair for pair in _iterate_parents(root, dotted_key) if isinstance(pair[0], ConfigModel)][-1]


def is_key_available(root: ConfigModel, dotted_key: str) -> bool:
    """Return whether no attribute on the path to `dotted_key` has been removed."""
    config, key = _find_table(root, dotted_key)
    name = config.get_field_names_by_key().get(key)
    return name is None or name in vars(config)


def remove_attributes(root: ConfigModel, dotted_key: str) -> None:
    """Remove the attribute at `dotted_key` (for an unknown key, each that it may misspell) and dependent defaults."""
    config, key = _find_table(root, dotted_key)
    names_by_key = config.get_field_names_by_key()
    if key in names_by_key:
        affected_keys = [key]
    else:
        unset_keys = [valid_key for valid_key, name in names_by_key.items() if name not in config.model_fields_set]
        closest_key = find_closest_name(key, names_by_key)
        affected_keys = [closest_key] if closest_key in unset_keys else unset_keys
    for affected_key in affected_keys:
        vars(config).pop(names_by_key[affected_key], None)
        dependent_key = config.dependent_defaults.get(affected_key)
        if dependent_key and names_by_key[dependent_key] not in config.model_fields_set:
            vars(config).pop(names_by_key[dependent_key], None)


def iterate_tables(value: Any, key: str = "") -> Iterator[tuple[str, ConfigModel]]:
    """Yield each config table nested in `value`, with its dotted key."""
    items: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, ConfigModel):
        items = ((child_key, vars(value).get(name)) for child_key, name in value.get_field_names_by_key().items())
    elif isinstance(value, dict | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
    for child_key, child in items:
        dotted_key = f"{key}.{child_key}" if key else str(child_key)
        if isinstance(child, ConfigModel):
            yield dotted_key, child
        yield from iterate_tables(child, dotted_key)


def run_check(check: Callable[[], object], key: str = "") -> list[InputError]:
    """Return the InputErrors of `check`, which may depend on invalid input, with `key` as their keys' prefix."""
    try:
        with add_error_context(key):
            check()
    except InputError as error:
        return [InputError(item.reason, item.key, item.file) for item in error.list_errors()]
    except Exception:  # noqa: BLE001 (a consequence of an error that is already reported)
        return []
    return []
