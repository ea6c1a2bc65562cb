"""The type of a key that names a solver or a controller."""

from typing import Annotated, Any

from pydantic import PlainValidator

from uavsim.errors import InputError
from uavsim.io.input_files import InputFile, is_code_reference
from uavsim.scenario.config_model import IDENTITY_SERIALIZER


def _validate_solver_reference(value: object) -> Any:
    """Accept a registered name, a `file.py:name` or, from Python, the solver itself."""
    if isinstance(value, InputFile) or callable(value):
        return value
    if not isinstance(value, str):
        raise InputError(f'must be a solver name or "my_solver.py:name", not {value!r:.60}.')
    return InputFile.from_reference(value, is_code=True) if is_code_reference(value) else str(value)


SolverReference = Annotated[Any, PlainValidator(_validate_solver_reference), IDENTITY_SERIALIZER]
