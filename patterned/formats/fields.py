"""Checked access to parsed JSON."""

from __future__ import annotations

from typing import Any

from ..errors import FormatError, LimitError, PatternedError, brief

_REQUIRED: Any = object()
_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "true or false",
    object: "a value",
}


def field(container: Any, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    """The value under a key, which must be of the given kind. A null counts as absent if there is a default."""
    if type(container) is dict and type(value := container.get(key)) is kind:  # large files have millions of these
        return value
    if not isinstance(container, dict):
        raise FormatError(f"expected an object with the key {key!r}, not {show(container)}")
    value = container.get(key)
    if value is None and default is not _REQUIRED:
        return default
    if isinstance(value, kind) and key in container and (kind is not int or not isinstance(value, bool)):
        return value
    if key not in container:
        raise FormatError(f"the key {key!r} is missing")
    raise FormatError(f"{key!r} must be {_KINDS[kind]}, not {show(value)}")


def show(value: Any) -> str:
    """A JSON value in a few words."""
    if isinstance(value, dict | list):
        return _KINDS[dict if isinstance(value, dict) else list]
    if isinstance(value, int) and abs(value) > 10**30:
        return "a huge integer"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else brief(value, 40)


def located(where: str, error: PatternedError) -> PatternedError:
    """The same error, with the place in the document in front."""
    return (LimitError if isinstance(error, LimitError) else FormatError)(f"{where}: {error}")
