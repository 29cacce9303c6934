"""The `patterned` command: arguments, messages and exit codes."""

from .main import main

__all__ = ["main"]
