"""Where stored pickles look for `GrammarModule`."""

from ..query.module import GrammarModule as GrammarModule
