"""Where pickles find `GrammarModule`."""

from ..query.module import GrammarModule as GrammarModule
