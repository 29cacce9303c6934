import gc
import tracemalloc
import weakref
from typing import NamedTuple

import pytest
import torch
from grammars import build
from tiers import set_tier

import patterned as pt
from patterned.util import CACHE
from patterned.util.cache import Cache

MIB = 2**20
CKY = "X[i,i,A] += w[i,A]\nX[i,j,A] += r[A,B,C] * X[i,k,B] * X[k+1,j,C]"


class Value(NamedTuple):
    nbytes: int


@pytest.fixture
def cache(monkeypatch):
    """One that holds 16 MiB."""
    monkeypatch.setenv("PATTERNED_MEMORY_GB", str(32 / 1024))
    return Cache()


def test_the_bytes_are_bounded_and_what_is_used_stays(cache):
    for number in range(100):
        cache.get("often", Value, MIB)
        cache.get(number, Value, MIB)
        assert cache.nbytes <= 16 * MIB
    assert cache.misses == 101


def test_only_the_latest_oversized_value_is_kept(cache):
    for key in "first", "second", *range(40), "second":
        cache.get(key, Value, 99 * MIB if isinstance(key, str) else MIB)
    assert cache.misses == 42
    cache.get("first", Value, 99 * MIB)
    assert cache.misses == 43


def test_a_plan_goes_with_its_grammar():
    fgg = build(["S <- m:ij m:jk"], {"m": torch.ones(3, 3)}, {"D": 3})
    program = weakref.ref(pt.SumProduct.prepare(fgg).program)
    assert program() is not None
    del fgg
    assert program() is None


def test_clearing_frees_every_plan_and_changes_no_answer():
    fgg = pt.parse_fgg("X += 1 + p * X", p=0.75)
    program = weakref.ref(pt.SumProduct.prepare(fgg).program)
    pt.clear_caches()
    assert (program(), CACHE.nbytes) == (None, 0)
    assert pt.sum_product(fgg).item() == 4


@pytest.mark.parametrize(("way", "length"), [("cells", 12), ("blocks", 30)])
def test_a_plan_is_charged_about_what_it_holds(way, length, monkeypatch):
    set_tier(monkeypatch, "interpreted")  # or loading a compiler could count as part of the plan

    def solve(length):
        fgg = pt.parse_fgg(CKY, w=torch.ones(length, 3, requires_grad=True), r=torch.ones(3, 3, 3))
        pt.sum_product(fgg, way=way).sum().backward()
        gc.collect()

    solve(4)
    pt.clear_caches()
    tracemalloc.start()
    solve(length)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held / 1.5 < CACHE.nbytes < 4 * held
