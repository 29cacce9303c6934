"""One pass through a nest as compiled code, with the places of its arguments."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Iterable, Mapping
from itertools import compress
from typing import NamedTuple, Self

import torch

from ..adjoint import adjoint
from ..emit import BACKWARD_POOLS, FORWARD_POOLS, Found, Given, Numbers, Reals, write
from ..ir import tangent_key, with_tangents
from ..rules import TableChecks
from ..schedule import Nest, Schedule
from ..targets.machine import Library

#: The first places of every table of arguments. No code reads the last.
FIRST, STOP, GROUP, INTERRUPT, IS_DOUBTFUL, LARGEST, WEIGHTS, TRAIL, ROOM, ROWS, UNREAD = range(11)
_FIRST_NAMES = "first", "stop", "group", "interrupt", "is_doubtful", "largest", "weights", "trail", "room", "rows", None
_FIRST_KEYS: Mapping[Hashable, int] = {name: place for place, name in enumerate(_FIRST_NAMES)}


class Form(NamedTuple):
    """All that the code of a forward pass depends on besides its program."""

    schedule: Schedule
    numbers: Numbers
    #: The inputs and the outputs, in the order in which they are passed.
    inputs: tuple[tuple[str, Given], ...]
    outputs: tuple[tuple[str, Given], ...]
    #: Whether a backward pass may follow.
    keeps: bool
    is_dual: bool = False
    #: Whether it only tells how much memory it would need, which is quick to compile.
    only_measures: bool = False
    #: On a GPU, for tables that the host has not seen.
    checks: TableChecks = TableChecks()


class Kernel:
    """One pass through a nest. Each of its functions takes the address of a table of arguments.

    The lists of places in that table, and those of types, have the tangents' last if the numbers are dual.
    """

    _library: Library

    def __init__(self, nest: Nest, form: Form, forward: Kernel | None = None) -> None:
        """The table of a backward pass goes on from that of its `forward` pass."""
        known, parts = _FIRST_KEYS if forward is None else forward._library.keys, 1 + form.is_dual
        self._planes: Found = {} if forward is None else dict(forward._planes)
        self.nest, self.form, self._adjoints = nest, form, dict[tuple[bool, ...] | None, Self]()
        self._library = self._compile(known)
        self.function, keys = self._library.function, self._library.keys
        #: What the table of a backward pass has beyond that of the forward pass, or else all of it.
        self.blank = array("q", bytes(8 * (len(keys) - len(known) * (forward is not None))))
        inputs, outputs = ([name for name, _ in own] for own in (form.inputs, form.outputs))
        named = [key for key in keys if isinstance(key, tuple)]
        self.sizes = [key[1] for key in named if key[0] == "size" and key not in known]
        self.tables = [x[1] for x in named if x[0] == "values" and x not in known and x[1] not in inputs + outputs]
        self.size_places = [keys["size", x] for x in self.sizes]
        self.table_places = self._places("values", self.tables, 1)
        #: For each stride, its place, its tensor's number among the inputs and the seeds, and its axis.
        self.strides = [(keys[key], (inputs + outputs).index(key[1]), key[2]) for key in named if key[0] == "stride"]
        self.inputs = self._places("values", inputs, parts)
        self.outputs = self._places("values" if forward is None else "gradient", outputs, parts)
        self.output_sizes = [nest.arrays[name].sizes for name in outputs] * parts
        self.output_types = [getattr(torch, x.scalar) for _, x in form.outputs] * parts
        wanted = {name: x for name, x in form.inputs if name in (nest.flowing or ())}
        self.gradients = self._places("gradient", wanted, parts)
        self.gradient_types = [getattr(torch, x.gradient(type(form.numbers) is Reals)) for x in wanted.values()] * parts
        #: For each gradient, whether each example adds only to a part of its own.
        self.are_apart = [name not in nest.arrays or nest.arrays[name].examples is not None for name in wanted] * parts
        self.blocks = self._places("block", [False], parts), self._places("block", [True], parts)

    def measure(self, table: array[int]) -> int:
        """The bytes of its block. The table learns where the planes lie."""
        self.function("measure")(table.buffer_info()[0])
        return sum(map(table.__getitem__, self._pools))

    def adjoint(self, are_wanted: tuple[bool, ...] | None) -> Self:
        """For the gradients of some inputs. With None, it leaves a trail instead."""
        if are_wanted not in self._adjoints:
            if are_wanted is None:
                ours = [x for x, own in self.nest.arrays.items() if own.kind in ("chart", "output") and not own.source]
                nest = adjoint(self.nest, ours)._replace(leaves_trail=True)
            else:
                nest = adjoint(self.nest, list(compress(dict(self.form.inputs), are_wanted)))
            self._adjoints[are_wanted] = type(self)(nest, self.form, self)
        return self._adjoints[are_wanted]

    def _compile(self, known: Mapping[Hashable, int]) -> Library:
        form, pools = self.form, FORWARD_POOLS if self.nest.flowing is None else BACKWARD_POOLS
        module = write(self.nest, form.numbers, dict(form.inputs + form.outputs), known, self._planes)
        if form.only_measures:
            module.functions = {name: x for name, x in module.functions.items() if name.startswith("measure")}
        self._pools = [module.keys["bytes", pool] for pool in pools]
        return Library(with_tangents(module) if form.is_dual else module)

    def _places(self, kind: str, names: Iterable[Hashable], parts: int) -> list[int]:
        keys: list[Hashable] = [(kind, name) for name in names]
        return [self._library.keys.get(key, UNREAD) for key in keys + list(map(tangent_key, keys)) * (parts - 1)]
