"""How torch's tools find the storage inside a patterned tensor, and put other storage in its place."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.compiler import is_compiling
from torch.utils._pytree import register_pytree_node

from ..errors import PatternedError
from ..pattern import Pattern
from .core import Core
from .traced import traced_parts, traced_whole


@dataclass(init=False, repr=False, eq=False, match_args=False)
class Fields:
    """The constructor's arguments as fields. `DistributedDataParallel` searches dataclasses, but not pytrees."""

    __slots__ = ()

    physical: Any
    paxes: Any
    vaxes: Any
    default: Any


def register_as_pytree(cls: type[Core]) -> None:
    """Make a class a pytree with one leaf: the full tensor if it is dense, and otherwise its storage."""

    def flatten(x: Core) -> tuple[list[Tensor], tuple[Pattern | None, float]]:
        if is_compiling() and (whole := traced_whole(x)) is not None:
            return [whole], (None, x.default)
        return ([x.to_dense()], (None, x.default)) if x.pattern.is_dense else ([x.physical], (x.pattern, x.default))

    def unflatten(leaves: Iterable[Any], structure: tuple[Pattern | None, float]) -> Any:
        (leaf,), (pattern, default) = leaves, structure
        if not isinstance(leaf, Tensor):
            return leaf
        if pattern is None:
            return cls.of(*traced_parts(leaf), default) if is_compiling() else cls(leaf, default=default)
        if leaf.shape != pattern.physical_shape:
            # Nothing says where the axes were added or removed.
            raise PatternedError(
                f"a transform changed the storage of a PatternedTensor from shape {pattern.physical_shape} to "
                f"{tuple(leaf.shape)}; pass plain tensors into it, and return to_dense() or physical"
            )
        return cls.of(leaf, pattern, default)

    register_pytree_node(cls, flatten, unflatten, serialized_type_name=f"patterned.{cls.__name__}")
