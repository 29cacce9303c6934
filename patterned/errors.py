"""Every way in which the library reports trouble."""

import importlib
from types import ModuleType


class PatternedError(ValueError):
    """Input that the library cannot use. The message names the cause."""


class FormatError(PatternedError):
    """A file or document that does not follow its format."""


class LimitError(PatternedError):
    """A job that would pass one of the stated limits."""


class PatternedWarning(UserWarning):
    """An answer was given, but there is something to know about it."""


class ConvergenceWarning(PatternedWarning):
    """A solver ran out of steps, so the answer is only a lower bound."""


class CriticalWarning(PatternedWarning):
    """A system lay within rounding of the edge of divergence, and was taken to lie on it."""


class DeviceWarning(PatternedWarning):
    """A GPU could not be used for some loops, so they ran on the CPU. The answer is the same."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which comes with the {extra!r} extra: "
            f"run pip install '.[{extra}]' in a clone of patterned"
        ) from error


def brief(name: object, width: int = 80) -> str:
    """Quote a name or value on one line; PERPL's names can run to thousands of characters."""
    text = repr(name)
    return text if len(text) <= width else f"{text[: width - 20]}...{text[-17:]}"
