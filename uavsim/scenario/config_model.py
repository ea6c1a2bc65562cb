"""The base class of config tables, which rejects unknown and ineffective keys, and common field types."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from uavsim.errors import MAX_ERROR_COUNT, InputError, combine_errors, find_closest_name, format_suggestion
from uavsim.io.documents import convert_validation_error
from uavsim.io.input_files import InputFile

SKIP_CONSISTENCY_CHECKS = object()  # the validation context in which only single keys are validated
_INT64 = Field(strict=True, lt=2**63)  # TOML's range. Larger integers overflow arrays, and some overflow floats
Count = Annotated[int, _INT64, Field(ge=0)]
PositiveCount = Annotated[int, _INT64, Field(ge=1)]
PositiveNumber = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Probability = Annotated[float, Field(strict=True, ge=0, le=1)]
PositiveFraction = Annotated[float, Field(strict=True, gt=0, le=1)]
FractionBelowOne = Annotated[float, Field(strict=True, ge=0, lt=1)]
OpenUnitFraction = Annotated[float, Field(strict=True, gt=0, lt=1)]
StrictFlag = Annotated[bool, Field(strict=True)]
NonEmptyString = Annotated[str, Field(min_length=1)]
IDENTITY_SERIALIZER = PlainSerializer(lambda value: value, return_type=Any)
FileReference = Annotated[InputFile, PlainValidator(InputFile.from_reference), IDENTITY_SERIALIZER]
CodeReference = Annotated[
    InputFile, PlainValidator(lambda value: InputFile.from_reference(value, is_code=True)), IDENTITY_SERIALIZER
]
CASE_INSENSITIVE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
SCALAR_AS_PAIR = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value, value))


def build_keyword_validator(keyword: str, parse: Callable[[object], object]) -> PlainValidator:
    """Return a validator that accepts `keyword` in any letter case, and passes other values to `parse`."""

    def validate(value: object) -> object:
        if isinstance(value, str) and value.lower() == keyword:
            return keyword
        try:
            return parse(value)
        except InputError as error:
            raise InputError(f'{error.reason} Or write "{keyword}".') from None

    return PlainValidator(validate)


def define_key(default: Any = ..., name: str | None = None, *, doc: str, source: str = "") -> Any:
    """Define a field. `name` is its key in files (default: the field name). `source` is a citation for `default`."""
    return Field(default, alias=name, description=doc, json_schema_extra={"source": source})


def convert_array_to_list(value: object) -> Any:
    """Return a NumPy array or a range as a list, as a file would contain it, and any other `value` unchanged."""
    return np.asarray(value).tolist() if isinstance(value, np.ndarray | range) else value


def build_unknown_key_error(key: str, valid_keys: Iterable[str]) -> InputError:
    return InputError(f"is not a known key. {format_suggestion(key, valid_keys)}", key)


def drop_misspelt_keys(error: InputError, unknown_keys: Iterable[str], unset_keys: Collection[str]) -> list[InputError]:
    """Return the errors in `error`, except those of `unset_keys` that one of `unknown_keys` misspells."""
    intended_keys = {find_closest_name(key, unset_keys) for key in unknown_keys}
    return [item for item in error.list_errors() if item.key not in intended_keys]


class ConfigModel(BaseModel):
    """An immutable config table. Field names carry their unit (`memory_bytes`); keys in files do not (`memory`)."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True, defer_build=True)
    dependent_defaults: ClassVar[Mapping[str, str]] = {}  # for a key, another key whose default it determines

    @classmethod
    @cache
    def get_field_names_by_key(cls) -> Mapping[str, str]:
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    def get_ignored_keys(self) -> Mapping[str, str]:
        """Return each key that has no effect, mapped to the setting that disables it."""
        return {}

    def check_consistency(self) -> None:
        """Raise InputError if the values of this table conflict with each other."""

    def is_key_set(self, key: str) -> bool:
        getattr(self, name := self.get_field_names_by_key()[key])  # raises for an invalid key of a partial scenario
        return name in self.model_fields_set

    def require_keys(self, *keys: str, required_by: str) -> None:
        if missing_keys := [key for key in keys if getattr(self, self.get_field_names_by_key()[key]) is None]:
            reason = f"is missing, but {required_by} requires it. Add it."
            raise combine_errors(InputError(reason, key) for key in missing_keys)

    def check_ignored_keys(self) -> None:
        ignored_keys, errors = self.get_ignored_keys(), []
        for key, setting in ignored_keys.items():
            if self.is_key_set(key):
                # `key` is spelt correctly, so only a variant of it is a likely intention, as `files` is for `file`.
                other_keys = self.get_field_names_by_key().keys() - ignored_keys.keys()
                variants = [other for other in other_keys if other[:2] == key[:2] or other in key]
                hint = format_suggestion(key, variants) if find_closest_name(key, variants) else "Remove it."
                errors.append(InputError(f"has no effect with {setting}. {hint}", key))
        if errors:
            raise combine_errors(errors)

    @model_validator(mode="wrap")
    @classmethod
    def _validate_keys(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return validate(data)
        valid_keys = cls.get_field_names_by_key()
        values = {key: convert_array_to_list(data[key]) for key in data if key in valid_keys and data[key] is not None}
        unknown_keys = [str(key) for key in data if key not in valid_keys][:MAX_ERROR_COUNT]
        errors = [build_unknown_key_error(key, valid_keys) for key in unknown_keys]
        try:
            config = validate(values)
        except ValidationError as error:
            # An error without a location is from a validator of the whole table, which may lack a misspelt key.
            if not unknown_keys or error.errors()[0]["loc"]:
                unset_keys = valid_keys.keys() - values.keys()
                errors += drop_misspelt_keys(convert_validation_error(error), unknown_keys, unset_keys)
        if errors:
            raise combine_errors(errors)
        return config

    @model_validator(mode="after")
    def _check_table(self, info: ValidationInfo) -> Self:
        if info.context is not SKIP_CONSISTENCY_CHECKS:
            self.check_ignored_keys()
            self.check_consistency()
        return self

    @model_serializer(mode="wrap")
    def _dump_effective_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        ignored_keys = self.get_ignored_keys()
        return {key: value for key, value in dump(self).items() if value is not None and key not in ignored_keys}


def find_inapplicable_keys(selector: str, choice: str, keys_by_choice: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Return the keys that apply only when the key `selector` is not `choice`, in the format of `get_ignored_keys`."""
    setting = f'{selector} = "{choice}"'
    return {key: setting for keys in keys_by_choice.values() for key in keys if key not in keys_by_choice[choice]}
