"""Random programs under random schedules agree with a brute-force sum, in value and gradient.

Each seed draws a program, a semiring, a dtype, a way to write zero and a schedule, and tries them on several sizes.
Negative seeds divide their indices, and have conditions with `or`, `not` and `abs`.
Examples have lengths of their own, cells that no derivation reads may hold anything, and memory may be short.
"""

import math
import random
import re
from typing import NamedTuple

import numpy as np
import pytest
import torch
from fuzzing import by_way, seeds
from hosts import interpret_loops, without_avx512
from programs import DRAWS, Program, random_sizes
from schedules import force_on_a_gpu, random_schedule
from tiers import set_optimized

import patterned as pt
from patterned import thresholds
from patterned.grammar import bound_rules
from patterned.query import shortcut
from patterned.query.sum_product import prepare_with
from patterned.runtime import thrift
from patterned.schedule import Schedule
from patterned.targets.gpu import EMULATOR, Kernels

LOG, REAL, VITERBI = pt.LogSemiring(), pt.RealSemiring(), pt.ViterbiSemiring()
#: Each semiring, with how it writes a real weight and reads one.
SEMIRINGS = [
    *[(LOG, torch.log, torch.exp)] * 4,
    *[(REAL, torch.clone, torch.clone)] * 2,
    (VITERBI, torch.log, torch.exp),
    (pt.MinPlusSemiring(), lambda x: -x.log(), lambda x: (-x).exp()),
    (pt.BoolSemiring(), torch.Tensor.bool, torch.Tensor.double),
]
#: Each dtype, with the relative error that it may bring.
DTYPES = [*[(torch.float64, 1e-10)] * 4, *[(torch.float32, 2e-5)] * 4, (torch.float16, 2e-3), (torch.bfloat16, 2e-2)]
USUAL = [-25, -7, -5, -2, 0, 3, 5, 7, 9, 10, 11, 16, 26, 28, 30, 31, 32, 33, 37, 45, 49, 51, 55, 1269, 2609, 5871]


class Case(NamedTuple):
    program: Program
    semiring: pt.Semiring
    write: callable
    read: callable
    dtype: torch.dtype
    error: float
    #: The size of the finite logarithm that stands for zero, if any does.
    mask: float | None
    schedule: Schedule | None
    #: The weights that get a gradient.
    wanted: list
    #: What stands in the cells that no derivation reads, if they are changed.
    junk: float | None = None

    @staticmethod
    def of(seed):
        program = Program(draw := random.Random(seed), draw.choice([1, 1, 1, 2, 2, 3]), divides=seed < 0)
        (semiring, write, read), (dtype, error) = draw.choice(SEMIRINGS), draw.choice(DTYPES)
        masks = [1e9, 1e30, torch.finfo(dtype).max] * (semiring.logarithmic and dtype != torch.float16)
        weights = [name for name in program.shapes if name[0] == "w" and name not in program.tables]
        chance = draw.choice([0, 0.6, 1, 1]) * (write is not torch.Tensor.bool)
        wanted = [name for name in weights if draw.random() < chance]
        schedule = random_schedule(draw, program, semiring, dtype) if draw.random() < 0.9 else None
        mask, junk = draw.choice([None] * 4 + masks), draw.choice([*[None] * 6, math.nan, math.nan, math.inf, -7.0])
        return Case(program, semiring, write, read, dtype, error, mask, schedule, wanted, junk)

    def module(self, sizes, **options):
        named = {name: size for name, size in sizes.items() if re.search(rf"\b{name}\b", self.program.text)}
        return pt.GrammarModule(self.program.text, sizes=named, semiring=self.semiring, dense=True, **options)

    def tensors(self, inputs):
        """They round the `inputs`, which are changed to match."""
        found = {name: torch.tensor(x) for name, x in inputs.items()}
        for name in found.keys() - self.program.tables:
            x = self.write(found[name])
            x = x.to(self.dtype) if x.is_floating_point() else x
            inputs[name] = self.read(x.double()).numpy()
            x = x if self.mask is None else x.nan_to_num(posinf=self.mask, neginf=-self.mask)
            found[name] = x.requires_grad_(name in self.wanted)
        return found


@pytest.fixture(autouse=True)
def new_memory_holds_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(1)


def assert_right(case, sizes, rng, **options):
    inputs, semiring = case.program.inputs(sizes, rng), case.semiring
    tensors, shape = case.tensors(inputs), [sizes[name] for name in case.program.shapes["Z"]]
    terms = case.program.terms(sizes, inputs)
    sums, module = case.program.brute_force(sizes, inputs, semiring.selective, terms), case.module(sizes, **options)
    expected = torch.tensor([value for value, _ in sums.values()], dtype=torch.float64).reshape(shape)
    if expected.isinf().any():  # brute force has only Python's floats
        return
    are_read = {name: torch.zeros(x.shape, dtype=torch.bool) for name, x in tensors.items() if x.is_floating_point()}
    for name, cell in case.program.read(terms, inputs) if are_read else ():
        are_read[name][cell] = True
    for name, is_read in are_read.items():
        x = tensors[name].detach() if case.junk is None else tensors[name].detach().masked_fill(~is_read, case.junk)
        x = x.mT.contiguous().mT if x.dim() > 1 and thresholds.UNCONVERTED_ELEMENTS == 0 and name[-1] < "5" else x
        tensors[name] = x.requires_grad_(name in case.wanted)
    plan = prepare_with(bound_rules(module.fgg(**tensors)), semiring=semiring, **options).program
    # The tables may order some terms that conditions rule out, so that the loops see a cycle.
    has_loops, reasons = plan.summary().ways == ["loops"], str(plan.reasons)
    assert has_loops == (options["way"] != "listed") or "lead round in a cycle" in reasons, (str(plan), reasons)
    z = module(**tensors)
    if case.mask is not None:
        assert (z[expected == 0].abs() > case.mask / 2).all()
        z = z.masked_fill(expected == 0, semiring.zero)
    torch.testing.assert_close(z, case.write(expected).to(z.dtype), rtol=case.error, atol=case.error / 4)
    if not case.wanted:
        return
    leaves, weights = [tensors[name] for name in case.wanted], torch.tensor(rng.uniform(0.5, 2, shape)).to(z.dtype)
    gradients = [x.double() for x in torch.autograd.grad(z, leaves, weights)]
    if semiring.selective and case.dtype.itemsize == 2:  # so few digits make ties
        return
    uses = {name: torch.zeros(x.shape, dtype=torch.float64) for name, x in inputs.items()}
    for at, (value, counts) in sums.items():
        for (name, cell), count in counts.items():
            uses[name][cell] += weights[at].item() * count * (value if semiring.is_real else 1)
    for name, leaf, found in zip(case.wanted, leaves, gradients, strict=True):
        leaf = leaf.detach().masked_fill(~are_read[name], 1)
        own = (uses[name] / leaf).to(case.dtype).double() if semiring.is_real else uses[name]
        found, own = ({name: x[leaf != 0] if semiring.is_real else x} for x in (found, own))
        torch.testing.assert_close(found, own, rtol=4 * case.error, atol=case.error / 4)


@pytest.mark.parametrize("seed", seeds(*USUAL, more=range(-12, 80)))
def test_loops_agree_with_brute_force(seed, monkeypatch):
    case, rng = Case.of(seed), np.random.default_rng(abs(seed))
    print(case.program.text, case[1:], sep="\n")
    if seed % 2:
        monkeypatch.setattr(thresholds, "CYCLES_PER_THREAD", 1)
        torch.set_num_threads(2)
    set_optimized(monkeypatch, seed % 8 in (0, 5))
    if seed % 3 == 0:
        monkeypatch.setattr(thresholds, "FUNCTION_READS", 3)
    if seed % 5 == 0:
        without_avx512(monkeypatch)
    if seed % 4 < 3:
        monkeypatch.setattr(thresholds, "SORTED_CYCLES", 0)
        monkeypatch.setattr(thresholds, "GAIN_OF_RUNNING_ALONE", 1.5 if seed % 3 else 0.01)
    if seed % 6 == 1:
        monkeypatch.setattr(thresholds, "UNCONVERTED_ELEMENTS", 0)
        monkeypatch.setattr(thresholds, "SELDOM_READ", math.inf)
    if seed % 11 in (2, 7):  # the last and leanest way is taken
        monkeypatch.setattr(thresholds, "KEPT_BYTES", 0)
        monkeypatch.setattr(thrift, "_leaner", lambda *x, leaner=thrift._leaner: list(leaner(*x))[-1:])
    if case.schedule is None:
        for name in "SCHEDULED_TERMS", "LOOP_MATRIX_ENTRIES":
            monkeypatch.setattr(thresholds, name, 2)
    for draw in DRAWS if case.schedule else [DRAWS[2 + seed % 4]]:
        assert_right(case, random_sizes(rng, *draw), rng, way="loops", schedule=case.schedule)
    if case.schedule and seed % 7 == 0:
        sizes = random_sizes(rng, *DRAWS[1])
        assert_right(case, sizes, rng, way="loops", schedule=case.schedule._replace(constants=tuple(sizes.items())))


@pytest.mark.parametrize("seed", seeds(-203, 502, 504, 511, 513, 515, more=[*range(500, 524), *range(-204, -200)]))
def test_emulated_kernels_agree_with_brute_force(seed, monkeypatch, request):
    """The emulator raises on a race. Even seeds make warm calls, which mend NaN and masks by themselves."""
    case, rng = Case.of(seed), np.random.default_rng(abs(seed))
    print(case.program.text, case[1:], sep="\n")
    monkeypatch.setattr(thresholds, "OPTIMIZATION", 0)
    monkeypatch.setattr(EMULATOR, "seed", abs(seed))
    if case.schedule is not None:
        force_on_a_gpu(monkeypatch, request, case.schedule, seed)
    if seed % 2:
        monkeypatch.setattr(shortcut, "_is_usual", lambda *_: False)
    if seed % 3 == 0:  # each team takes several examples
        monkeypatch.setattr(thresholds, "GPU_PASSING_SHARE", 0)
        monkeypatch.setattr(thresholds, "GPU_CAREFUL_EXAMPLES", 0)
    if seed % 7 < 2:  # a kernel that is right must pass its trial
        monkeypatch.setattr(Kernels, "identity", property(lambda kernels: f"{seed} {id(kernels)}"))
        monkeypatch.setattr(thresholds, "TRIAL_TERMS", 64)
        monkeypatch.setattr(thresholds, "SHORT_AXIS", 2)
    if seed % 5 < 2:
        monkeypatch.setattr(EMULATOR, "chip_bytes", 256 * (seed % 5))
    for draw in DRAWS:
        assert_right(case, random_sizes(rng, *draw), rng, way="emulated")


@pytest.mark.parametrize("seed", seeds(*range(100, 112), *range(-120, -100)))
def test_listing_agrees_with_brute_force(seed, monkeypatch):
    case, rng = Case.of(seed), np.random.default_rng(abs(seed))
    if seed % 2:  # as if the job were large
        for name, value in (
            ("LISTED_AT_ONCE", 1),
            ("EDGE_LIST_TERMS", 0),
            ("EDGE_LIST_GROWTH", 10**9),
            ("MATRIX_AXIS", 10**9),
        ):
            monkeypatch.setattr(thresholds, name, value)
    for draw in DRAWS:
        assert_right(case, random_sizes(rng, *draw), rng, way="listed")


@pytest.mark.parametrize("seed", seeds(200, 202, 203, 205, -3, more=[201, 204, -4]))
def test_interpreted_loops_stay_in_their_memory(seed, monkeypatch, request):
    request.addfinalizer(pt.clear_caches)
    case, rng = Case.of(seed), np.random.default_rng(abs(seed))
    interpret_loops(monkeypatch)
    for draw in DRAWS[:2]:
        assert_right(case, random_sizes(rng, *draw), rng, way="loops", schedule=case.schedule)


@pytest.mark.parametrize(
    ("way", "seed"),
    by_way(loops=seeds(301, 305, more=range(300, 308)), emulated=seeds(308, more=[309, 310, 312])),
)
def test_dual_numbers_agree_with_listing(way, seed, monkeypatch, request):
    """A Hessian-vector product and a tangent."""
    case, rng = Case.of(seed), np.random.default_rng(abs(seed))
    semiring, write, read = SEMIRINGS[seed % 8]
    weights = [name for name in case.program.shapes if name[0] == "w" and name not in case.program.tables]
    schedule = random_schedule(random.Random(seed), case.program, semiring, torch.float64)
    case = Case(case.program, semiring, write, read, torch.float64, math.nan, None, schedule, weights)
    if way == "emulated":
        monkeypatch.setattr(thresholds, "OPTIMIZATION", 0)
        force_on_a_gpu(monkeypatch, request, schedule, seed)
    for draw in DRAWS[1], DRAWS[4]:
        tensors, found = case.tensors(case.program.inputs(sizes := random_sizes(rng, *draw), rng)), []
        leaves = [tensors[name] for name in weights]
        directions = [torch.tensor(rng.normal(size=x.shape)) for x in leaves]
        for options in {"way": way, "schedule": schedule if way == "loops" else None}, {"way": "listed"}:
            z = case.module(sizes, **options)(**tensors)
            seed = torch.ones_like(z, requires_grad=True)
            gradients = torch.autograd.grad(z, leaves, seed, create_graph=True)
            found.append(
                [gradients, torch.autograd.grad(gradients, [*leaves, seed], directions, materialize_grads=True)]
            )
        torch.testing.assert_close(*found, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    ("way", "seed"),
    by_way(
        loops=seeds(400, 403, 406, 408, 409, -301, more=[*range(400, 410), -302]),
        emulated=seeds(410, 411, more=range(410, 416)),
    ),
)
def test_trails_give_the_best_derivation(way, seed, monkeypatch, request):
    """As large jobs decode, with checkpoints and with too little room at first."""
    case, rng = Case.of(seed)._replace(dtype=torch.float64, mask=None, wanted=[]), np.random.default_rng(abs(seed))
    case = case._replace(semiring=LOG, write=torch.log, read=torch.exp)
    for name, value in (
        ("WALKED_CELLS", -1),
        ("TRAIL_ROWS", 8),
        ("GPU_TRAIL_ROWS", 8),
        ("OPTIMIZATION", 0),
        ("SCHEDULED_TERMS", 2 ** (seed % 2 * 30)),
    ):
        monkeypatch.setattr(thresholds, name, value)
    monkeypatch.setattr(thresholds, "KEPT_BYTES", 0 if seed % 3 else 2**30)
    if way == "emulated":
        force_on_a_gpu(monkeypatch, request, random_schedule(random.Random(seed), case.program, VITERBI, None), seed)
    for draw in DRAWS[1], DRAWS[2 + seed % 4]:
        tensors = case.tensors(inputs := case.program.inputs(sizes := random_sizes(rng, *draw), rng))
        sums = case.program.brute_force(sizes, inputs, best=True)
        expected = torch.tensor([value for value, _ in sums.values()], dtype=torch.float64).log()
        found = case.module(sizes, way=way).distribution(**tensors).argmax().log_weight
        torch.testing.assert_close(found.reshape(-1), expected)
