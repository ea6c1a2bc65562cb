"""Loading of a solver by name or from a user's file, with its options validated against its signature."""

import copy
import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict, cast, get_type_hints
from warnings import warn

import numpy as np
from pydantic import PlainValidator, TypeAdapter, ValidationError, with_config

from uavsim.errors import InputError, add_error_context, combine_errors, format_suggestion, reject_system_exit
from uavsim.io.documents import convert_validation_error
from uavsim.io.input_files import InputFile, is_code_reference
from uavsim.io.plugins import find_entry_points, load_plugin
from uavsim.problems.kinds import KINDS

type SolverFactory = Callable[..., Any]  # a solver function or class
type SolverReference = str | InputFile | SolverFactory
PROBLEM_KINDS = (*KINDS, "control")  # the kinds that have a contract check
_ENTRY_POINT_GROUP = "uavsim.solvers"
_INPUT_FILE_TYPE = Annotated[Any, PlainValidator(InputFile.from_reference)]
# FORWARDREF tolerates annotations whose names are imported only under TYPE_CHECKING.
_get_signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)


def oldest_first[FactoryT: SolverFactory](solver: FactoryT) -> FactoryT:
    """Declare that `solver` always places the older of two equal requests first.

    A run then passes only the oldest requests, up to the hosts' capacity, which bounds the decision time in overload.
    """
    cast(Any, solver).places_oldest_first = True
    return solver


def in_order[FactoryT: SolverFactory](solver: FactoryT) -> FactoryT:
    """Declare that `solver` is stateless, and places requests sequentially independently of later requests.

    A run then passes a short prefix of the backlog, and retries with a longer prefix if every request is placed.
    """
    cast(Any, solver).takes_in_order = True
    return oldest_first(solver)


def prescribed[FactoryT: SolverFactory](solver: FactoryT) -> FactoryT:
    """Declare that `solver` is `in_order`, and selects a request's hosts from the request alone.

    A run then repeats its decision for a lone equal request without calling it, while the hosts have room.
    """
    cast(Any, solver).is_prescribed = True
    return in_order(solver)


def backlog_ends[FactoryT: SolverFactory](solver: FactoryT) -> FactoryT:
    """Declare that `solver` needs only the new requests, and the oldest and newest of those that it has declined.

    A run then never passes a whole long backlog, and calls `solver` again at once if it places many requests.
    """
    cast(Any, solver).takes_backlog_ends = True
    return solver


def splits_layers[FactoryT: SolverFactory](solver: FactoryT) -> FactoryT:
    """Declare that `solver` returns strips or shards, so that a run accepts a layer that exceeds every host."""
    cast(Any, solver).splits_layers = True
    return solver


@dataclass(frozen=True)
class SolverSpec:
    """A solver function or class with validated options. Each run builds a new instance."""

    name: str
    factory: SolverFactory
    options: Mapping[str, Any]

    @property
    def input_files(self) -> dict[str, InputFile]:
        """The options that name files. A scenario stores them as InputFile, so that results bundle those files."""
        return {name: value for name, value in self.options.items() if isinstance(value, InputFile)}

    @property
    def places_oldest_first(self) -> bool:
        return bool(getattr(self.factory, "places_oldest_first", False))

    @property
    def splits_layers(self) -> bool:
        return bool(getattr(self.factory, "splits_layers", False))

    @property
    def takes_in_order(self) -> bool:
        return bool(getattr(self.factory, "takes_in_order", False))

    @property
    def takes_backlog_ends(self) -> bool:
        return bool(getattr(self.factory, "takes_backlog_ends", False))

    @property
    def deploys(self) -> bool:
        return _get_declared_kind(self.factory) == "deployment"

    @property
    def is_prescribed(self) -> bool:
        return bool(getattr(self.factory, "is_prescribed", False))

    def build_solver(self, rng: np.random.Generator) -> Callable[[Any], Any]:
        arguments = {
            name: value.path if isinstance(value, InputFile) else copy.deepcopy(value)
            for name, value in self.options.items()
        }
        if any(parameter.name == "rng" for parameter in _get_factory_parameters(self.factory)):
            arguments["rng"] = rng
        if not inspect.isclass(self.factory):
            return partial(self.factory, **arguments)
        with add_error_context("options"), reject_system_exit():
            return cast(Callable[[Any], Any], self.factory(**arguments))


def _get_declared_kind(factory: SolverFactory, default: str = "placement") -> str:
    return str(getattr(factory, "problem_kind", default))


def get_problem_kind(reference: SolverReference) -> str:
    """Return the declared kind of `reference`. Without one, it is a controller if it takes an observation."""
    with add_error_context("solver"):
        factory = _resolve_reference(reference, PROBLEM_KINDS)[1]
    is_class = inspect.isclass(factory)
    parameters = list(_get_signature(factory.__call__ if is_class else factory).parameters.values())  # type: ignore[operator]
    takes_observation = any(
        parameter.name in ("observation", "obs") or "Observation" in str(parameter.annotation)
        for parameter in parameters[is_class : is_class + 1]
    )
    return _get_declared_kind(factory, "control" if takes_observation else "placement")


def load_installed_solvers(kind: str = "placement") -> dict[str, SolverFactory]:
    """Return the registered solvers of `kind`, by name. One that cannot be loaded is omitted, with a warning.

    A solver imports its slow libraries only when it is built.
    """
    solvers = {}
    for name in find_entry_points(_ENTRY_POINT_GROUP):
        try:
            solvers[name] = load_plugin(_ENTRY_POINT_GROUP, name)
        except InputError as error:
            warn(str(error), stacklevel=1)
    return {name: solver for name, solver in solvers.items() if _get_declared_kind(solver) == kind}


def get_solver_options(factory: SolverFactory) -> dict[str, inspect.Parameter]:
    """Return the named parameters of `factory`, except the problem and `rng`."""
    return {
        parameter.name: parameter
        for parameter in _get_factory_parameters(factory)
        if parameter.name != "rng" and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def load_solver(
    reference: SolverReference,
    options: Mapping[str, Any] | None = None,
    time_limit_s: float | None = None,
    kind: str = "placement",
    key: str = "solver",
    other_kinds: Sequence[str] = (),
) -> SolverSpec:
    """Resolve a registered name, a `file.py:name` or a callable. Error messages name `key` as its config key.

    `time_limit_s` is passed only to a solver that has an option of that name. The solver may also declare one of
    `other_kinds`.
    """
    with add_error_context(key):
        name, factory = _resolve_reference(reference, kinds := (kind, *other_kinds))
        # Only a registered solver must declare a kind other than placement.
        is_registered = name == reference and not is_code_reference(name)
        if (declared_kind := _get_declared_kind(factory, "placement" if is_registered else kind)) not in kinds:
            if declared_kind == "control":
                raise InputError(f"{name} is a controller. Select it with --controller, or control.controller.")
            suggestion = format_suggestion("", load_installed_solvers(kind))
            raise InputError(f"{name} solves {declared_kind} problems, not {kind}. {suggestion}")
    if time_limit_s is not None and "time_limit_s" in get_solver_options(factory):
        options = {**(options or {}), "time_limit_s": time_limit_s}
    return _build_spec(name, factory, options or {})


def load_mission_solver(
    reference: SolverReference, options: Mapping[str, Any], builtins: Mapping[str, SolverFactory], key: str
) -> SolverSpec:
    """Like `load_solver`, for a mission with its own solver contract: names refer to `builtins`, not entry points."""
    if not isinstance(reference, str):
        return load_solver(reference, options, key=key)
    if reference not in builtins:
        raise InputError(f'there is no {key} "{reference}". {format_suggestion(reference, builtins)}', key)
    return _build_spec(reference, builtins[reference], options)


def _resolve_reference(reference: SolverReference, kinds: Sequence[str]) -> tuple[str, SolverFactory]:
    noun, argument = ("controller", "observation") if kinds == ("control",) else ("solver", "problem")
    if isinstance(reference, str) and is_code_reference(reference):
        reference = InputFile.from_reference(reference, is_code=True)
    if isinstance(reference, InputFile):
        name, factory = f"{reference.path.name}:{reference.member_name}", reference.load_member()
    elif isinstance(reference, str):
        if reference not in find_entry_points(_ENTRY_POINT_GROUP):
            solver_names = [name for kind in kinds for name in load_installed_solvers(kind)]
            raise InputError(f'there is no {noun} "{reference}". {format_suggestion(reference, solver_names)}')
        name, factory = reference, load_plugin(_ENTRY_POINT_GROUP, reference)
    else:
        name, factory = getattr(reference, "__name__", type(reference).__name__), reference
    if inspect.isclass(factory) and not issubclass(factory, Callable):  # type: ignore[arg-type]
        raise InputError(f"the class {name} must define the method __call__(self, {argument}).")
    if not inspect.isclass(factory) and not _get_signature(factory).parameters:
        raise InputError(f"the function {name} must take the {argument} as its first argument.")
    return name, factory


def _get_factory_parameters(factory: SolverFactory) -> list[inspect.Parameter]:
    """Return the parameters of a class, or those of a function after the problem."""
    return list(_get_signature(factory).parameters.values())[0 if inspect.isclass(factory) else 1 :]


def _build_spec(solver_name: str, factory: SolverFactory, options: Mapping[str, Any]) -> SolverSpec:
    """Validate `options` against the signature of `factory`. A None value selects the option's default."""
    options = {name: value for name, value in options.items() if value is not None}
    parameters, errors = get_solver_options(factory), []
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in _get_factory_parameters(factory)):
        for name in sorted(options.keys() - parameters.keys()):
            reason = f"is not an option of {solver_name}. {format_suggestion(name, parameters)}"
            errors.append(InputError(reason, f"options.{name}"))
    if fields := [field for field in parameters.values() if field.name in options or field.default is field.empty]:
        # Unlike a BaseModel, a TypedDict allows any option name, such as `copy` or `model_config`.
        schema = cast(Any, TypedDict)("Options", {field.name: _resolve_type(factory, field) for field in fields})
        try:
            options |= TypeAdapter(with_config(arbitrary_types_allowed=True)(schema)).validate_python(options)
        except ValidationError as error:
            has_unknown_options = bool(errors)
            for item in convert_validation_error(error).list_errors():
                if (name := item.key.partition(".")[0]) in options:
                    errors.append(InputError(item.reason, f"options.{name}"))
                elif not has_unknown_options:  # which may be misspellings of the missing option
                    errors.append(InputError(f"is missing, but {solver_name} requires it. Add it.", f"options.{name}"))
    if errors:
        raise combine_errors(errors)
    return SolverSpec(solver_name, factory, options)


def _resolve_type(factory: SolverFactory, parameter: inspect.Parameter) -> Any:
    """Return the pydantic type of an option, evaluating string annotations. A Path option becomes an InputFile."""
    hints = {"option": Any if parameter.annotation is parameter.empty else parameter.annotation}
    module_globals = getattr(inspect.getmodule(factory), "__dict__", {})
    try:
        hints = get_type_hints(SimpleNamespace(__annotations__=hints), module_globals, include_extras=True)
    except NameError as error:
        reason = f"has an annotation that cannot be evaluated: {error}. Import that name outside TYPE_CHECKING."
        raise InputError(reason, f"options.{parameter.name}") from None
    return _INPUT_FILE_TYPE if hints["option"] in (Path, Path | None) else hints["option"]
