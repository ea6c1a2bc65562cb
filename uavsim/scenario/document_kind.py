"""Detection of whether a document is a scenario, a study or a recipe."""

from collections.abc import Mapping
from os import PathLike
from typing import Literal

from uavsim.errors import InputError
from uavsim.scenario.loading import read_toml, resolve_config_path

type DocumentKind = Literal["scenario", "study", "recipe"]
_KINDS_BY_KEY: dict[str, DocumentKind] = {"kind": "recipe", "scenario": "study", "uavs": "scenario"}
_COMMANDS = {"scenario": "`uavsim run` or `uavsim compare`", "study": "`uavsim sweep`", "recipe": "`uavsim train`"}


def detect_document_kind(source: object) -> DocumentKind | None:
    """Return the kind of a path, a shipped name or a dictionary, or None if no top-level key identifies it."""
    document = read_toml(resolve_config_path(source)) if isinstance(source, str | PathLike) else source
    if not isinstance(document, Mapping):
        return "scenario"
    return next((kind for key, kind in _KINDS_BY_KEY.items() if key in document), None)


def require_document_kind(source: object, expected_kind: DocumentKind) -> None:
    """Raise an InputError that names the matching command if `source` is not of `expected_kind`."""
    if (kind := detect_document_kind(source)) and kind != expected_kind:
        file = source if isinstance(source, str | PathLike) else "dictionary"
        raise InputError(f"is a {kind}, not a {expected_kind}. Pass it to {_COMMANDS[kind]}.", file=file)
