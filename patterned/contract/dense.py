"""A contraction of two plain tensors as one batched matrix product."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod
from typing import Any

from torch import Tensor

from .. import thresholds
from ..semiring import BuiltinSemiring, Semiring


class _Side:
    """Arranges one operand as a batch of matrices, repeating it along letters that it lacks."""

    def __init__(self, letters: Sequence[int], groups: Sequence[Sequence[int]], sizes: Mapping[int, int]) -> None:
        wanted = [letter for group in groups for letter in group]
        order = [letters.index(letter) for letter in wanted if letter in letters]
        self._order = order if order != sorted(order) else None
        self._inverse = sorted(range(len(order)), key=order.__getitem__)
        self._missing = [dim for dim, letter in enumerate(wanted) if letter not in letters]
        self._shape = [sizes[letter] for letter in letters]
        self._own = [sizes[letter] if letter in letters else 1 for letter in wanted]
        self._full = tuple(sizes[letter] for letter in wanted)
        self.matrices = tuple(prod(sizes[letter] for letter in group) for group in groups)

    def arrange(self, x: Tensor) -> Tensor:
        """`x` may have any shape that reshapes to that of its letters."""
        if self._order is not None:
            x = x.reshape(*self._shape).permute(self._order)
        if self._missing:
            x = x.reshape(self._own).expand(self._full)
        return x.reshape(*self.matrices)  # torch parses separate integers faster than a tuple

    def restore(self, grad: Tensor) -> Tensor:
        """A gradient that reshapes to the operand."""
        if self._missing or self._order is not None:
            grad = grad.reshape(*self._full)
        if self._missing:
            grad = grad.sum(self._missing)
        return grad if self._order is None else grad.permute(self._inverse)


class DenseProduct:
    """Multiplies two tensors and sums over the letters that are not kept.

    The result's letters, `letters`, come in the order that needs no copy.
    """

    def __init__(
        self, left: Sequence[int], right: Sequence[int], kept: Sequence[int], sizes: Mapping[int, int]
    ) -> None:
        def size(letters: Sequence[int]) -> int:
            return prod(sizes[letter] for letter in letters)

        larger, smaller = (left, right) if size(left) >= size(right) else (right, left)
        summed = [letter for letter in dict.fromkeys([*larger, *smaller]) if letter not in kept]
        batch = [letter for letter in larger if letter in kept and letter in smaller]
        inner = [dim for dim, letter in enumerate(larger) if letter not in kept]
        if inner and inner[-1] - inner[0] == len(inner) - 1 and not set(larger[inner[0] :]) & set(batch):
            trailing = size(larger[inner[-1] + 1 :])
            if trailing > 1 and trailing * size(summed) >= thresholds.BATCHED_MATRIX:
                batch = list(larger[: inner[0]])
        rows = [letter for letter in left if letter in kept and letter not in batch]
        columns = [letter for letter in right if letter in kept and letter not in batch]
        self._left = _Side(left, (batch, rows, summed), sizes)
        self._right = _Side(right, (batch, summed, columns), sizes)
        self.letters = (*batch, *rows, *columns)
        self.shape = tuple(sizes[letter] for letter in self.letters)
        self._matrices = (size(batch), size(rows), size(columns))
        self.operations = size(self.letters) * size(summed)

    def __call__(self, left: Tensor, right: Tensor, semiring: Semiring) -> Tensor:
        """The product, under autograd."""
        result = semiring.matmul(self._left.arrange(left), self._right.arrange(right))
        return result.reshape(*self.shape or [()])

    def forward(self, left: Tensor, right: Tensor, semiring: BuiltinSemiring, uneven: bool) -> tuple[Tensor, Any]:
        """The product, not yet reshaped to `shape`, and a memo for `backward`.

        `uneven` warns that scales vary along the summed letters.
        """
        a, b = self._left.arrange(left), self._right.arrange(right)
        if uneven:
            a, b = semiring.balanced(a, b)
        result, memo = semiring.product(a, b)
        return result, (a, b, memo)

    def backward(
        self, memo: Any, grad: Tensor, needs: Sequence[bool], semiring: BuiltinSemiring
    ) -> tuple[Tensor | None, Tensor | None]:
        a, b, product_memo = memo
        left, right = semiring.product_gradients(a, b, product_memo, grad.reshape(*self._matrices), needs)
        return (
            None if left is None else self._left.restore(left),
            None if right is None else self._right.restore(right),
        )


def lined_up(x: Tensor, letters: Collection[int], whole: Iterable[int]) -> Tensor:
    """With an axis of length 1 for each letter of the `whole` that it lacks. Its own must be in that order."""
    return x[tuple(slice(None) if letter in letters else None for letter in whole)]
