"""What is timed on a GPU: each program's sizes, its rival, and how much faster we mean to be."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .. import recurrences
from ..recurrences import losses
from ..recurrences.program import Program
from ..rows import LEVEL
from .batched import chains, grids, spans, trees


class Peer(NamedTuple):
    """A kind of rival. The floor and the aim are our speed as a multiple of its own."""

    name: str
    package: str
    floor: float
    aim: float


CTC_LOSS = Peer("torch's ctc_loss", "torch", floor=1 / LEVEL, aim=2)
RNNT_LOSS = Peer("torchaudio's rnnt_loss", "torchaudio", floor=1 / LEVEL, aim=2)
BATCHED = Peer("batched torch", "torch", floor=5, aim=20)


def start_symbol(module, **tensors):
    return module(**tensors).to_dense()


@dataclass(frozen=True)
class Job:
    """`ours(module, **tensors)` and `theirs(**tensors)` give the same value, on inputs from `draw(rng, **sizes)`.

    A `reference` answers for a rival that rounds too much to be compared as it is timed.
    """

    program: Program
    draw: Callable
    tiny: dict
    full: dict
    peer: Peer
    theirs: Callable
    ours: Callable = start_symbol
    reference: Callable | None = None

    def sizes(self, scale):
        """Tiny at 0, full at 1, and geometric between, which keeps a grammar's rules within its symbols cubed."""
        return {name: round(self.tiny[name] ** (1 - scale) * size**scale) for name, size in self.full.items()}


def batched(program, theirs, **full):
    return Job(program, program.draw, program.tiny, full, BATCHED, theirs)


JOBS = {
    "ctc": Job(
        recurrences.CTC,
        draw=recurrences.CTC.draw,
        tiny=recurrences.CTC.tiny,
        full={"batch": 32, "frames": 500, "labels": 100, "alphabet": 256},
        peer=CTC_LOSS,
        theirs=losses.ctc_by_torch,
        ours=losses.ctc_by_rules,
        reference=losses.ctc_by_torch_in_float64,
    ),
    "rnnt": Job(
        recurrences.TRANSDUCER,
        draw=losses.draw_joint,
        tiny=recurrences.TRANSDUCER.tiny | {"alphabet": 4},
        # torchaudio has no float64, and on longer examples its own rounding nears the tolerance.
        full={"batch": 32, "frames": 128, "labels": 32, "alphabet": 500},
        peer=RNNT_LOSS,
        theirs=losses.transducer_by_torchaudio,
        ours=losses.transducer_by_rules,
    ),
    "transducer": batched(recurrences.TRANSDUCER, grids.transducer, batch=32, frames=400, labels=100),
    "align": batched(recurrences.ALIGN, grids.align, length=1000, other_length=1000, letters=20),
    "warp": batched(recurrences.WARP, grids.warp, length=1000),
    "knapsack": batched(recurrences.KNAPSACK, grids.knapsack, items=1000),
    "fold": batched(recurrences.FOLD, spans.fold, length=300),
    "eisner": batched(recurrences.EISNER, spans.eisner, batch=64, length=50),
    "crf": batched(recurrences.CRF, chains.crf, batch=64, steps=128, tags=32),
    "hmm": batched(recurrences.HMM, chains.hmm, batch=64, steps=128, states=256, vocabulary=10_000),
    "genome": batched(recurrences.GENOME, chains.genome, bases=16_000, states=8),
    "segments": batched(recurrences.SEGMENTS, chains.segments, batch=32, steps=128, longest=10, tags=20),
    "pcfg": batched(recurrences.PCFG, spans.pcfg, batch=16, length=30, symbols=64, vocabulary=10_000),
    "treebank": batched(recurrences.TREEBANK, spans.treebank, length=40, symbols=150, rules=3000, vocabulary=10_000),
    "phylogeny": batched(recurrences.PHYLOGENY, trees.phylogeny, species=100, sites=10_000),
}
