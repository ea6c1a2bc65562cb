"""TOML and JSON documents: parsing, and validation against a schema, with errors that name the key."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from uavsim.errors import MAX_ERROR_COUNT, InputError, combine_errors
from uavsim.io.text import read_text

MAX_NESTING_DEPTH = 50
NESTING_MESSAGE = f"nests tables or lists more than {MAX_NESTING_DEPTH} deep. Check its brackets and dots."
_MESSAGES_BY_ERROR_TYPE = {
    "missing": "is missing. Add it.",
    "model_type": "must be a table of keys.",
    "bool_type": "must be true or false, in lower case and without quotes.",
    "dict_type": "must be a table of keys.",
    "tuple_type": "must be a list in square brackets, or for tables in double brackets, as [[uavs]] is.",
    "too_short": "must have at least {min_length} entries, but has {actual_length}.",
    "too_long": "must have at most {max_length} entries.",
    "extra_forbidden": "is not a known field. Remove it.",
}


def parse_toml(text: str) -> dict[str, Any]:
    """Raise TOMLDecodeError for invalid syntax, and InputError for excessive nesting or an overlong integer."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise InputError(NESTING_MESSAGE) from None
    except ValueError:
        raise InputError("has an integer that exceeds the parser's digit limit. Use a 64-bit integer.") from None


def read_json[Schema: BaseModel](path: Path, schema: type[Schema], max_bytes: int, size_hint: str) -> Schema:
    """Read a JSON file and validate it against `schema`. If it exceeds `max_bytes`, the error has `size_hint`."""
    if path.is_file() and path.stat().st_size > max_bytes:
        limit = f"{max_bytes / 1e9:g} GB" if max_bytes >= 1e9 else f"{max_bytes / 1e6:g} MB"
        raise InputError(f"is larger than the limit of {limit}. {size_hint}")
    try:
        return schema.model_validate_json(read_text(path))
    except ValidationError as error:
        raise convert_validation_error(error) from None


def validate_document[ModelT: BaseModel](model_class: type[ModelT], document: object) -> ModelT:
    """Return `document` as an instance of `model_class`, or raise InputError for its invalid keys."""
    try:
        return model_class.model_validate(document)
    except ValidationError as error:
        raise convert_validation_error(error) from None


def convert_validation_error(error: ValidationError) -> InputError:
    """Convert pydantic's errors to one InputError, with dotted keys."""
    errors, invalid_fields = [], set()
    for details in error.errors()[:MAX_ERROR_COUNT]:
        # Keep one error per field, except in a list of tables. pydantic also reports each other member of a union,
        # and the length of a list without its invalid items.
        is_table_error = details["type"] == "value_error" and isinstance(details["input"], dict)
        if details["loc"][:1] not in invalid_fields or is_table_error:
            errors.append(_convert_error_details(details))
        invalid_fields.add(details["loc"][:1])
    return combine_errors(errors)


def _convert_error_details(details: ErrorDetails) -> InputError:
    key_path, context = [str(part) for part in details["loc"]], details.get("ctx", {})
    if isinstance(cause := context.get("error"), InputError):
        return combine_errors(
            InputError(item.reason, ".".join([*key_path, item.key] if item.key else key_path), item.file)
            for item in cause.list_errors()
        )
    if details["type"] in _MESSAGES_BY_ERROR_TYPE:
        return InputError(_MESSAGES_BY_ERROR_TYPE[details["type"]].format(**context), ".".join(key_path))
    reason = details["msg"].replace("Input should", "must", 1)
    value_suffix = "" if details["type"] == "json_invalid" else f", not {details['input']!r:.60}"
    return InputError(f"{reason}{value_suffix}.", ".".join(key_path))
