"""The benchmarks' rivals compute what the rules do, and their page reads back. Nothing is timed."""

import importlib
import sys

import numpy as np
import pytest
from benchmarks import graphs, page
from benchmarks.graph_jobs import grid_walk, random_chain, roads
from benchmarks.recurrences import BY_NAME, log_sums
from benchmarks.recurrences.program import assert_agree, by_rules
from benchmarks.rows import Comparison, Figure, verdict
from numba.extending import is_jitted


def interpreted(function, monkeypatch):
    """A rival without Numba, which would take most of a minute to compile them all, and would not check indices."""
    for module in sys.modules[function.__module__], log_sums:
        for name, member in vars(module).items():
            if is_jitted(member):
                monkeypatch.setattr(module, name, member.py_func)
    return getattr(sys.modules[function.__module__], function.__name__)


@pytest.mark.parametrize("program", BY_NAME.values(), ids=BY_NAME)
def test_code_written_by_hand_agrees_with_the_rules(program, monkeypatch):
    rng, module = np.random.default_rng(0), program.module()
    by_hand = interpreted(program.by_hand, monkeypatch)
    for _ in range(3):
        inputs = program.draw(rng, **program.tiny)
        assert_agree(by_rules(module, **inputs), by_hand(**inputs), float32_tolerance=1e-5)


@pytest.mark.parametrize(
    "job, solve",
    [(roads, graphs.by_dijkstra), (grid_walk, graphs.by_sparse_lu), (random_chain, graphs.by_bicgstab)],
    ids=lambda function: function.__name__,
)
def test_scipy_agrees_on_graphs(job, solve):
    system = job(36, np.random.default_rng(0))
    found, expected = system.solve(), solve(system)
    assert_agree(found[: len(expected)], expected)


@pytest.mark.parametrize(
    "name, peer, tiny",
    [
        ("low_rank", "torch", {"batch": 2, "length": 5, "symbols": 7, "rank": 3, "vocabulary": 4}),
        ("plan7", "pyhmmer", {"batch": 5, "longest": 30, "nodes": 13}),
        ("mccaskill", "RNA", {"bases": 45}),
    ],
    ids=["low_rank", "plan7", "mccaskill"],
)
def test_the_code_of_a_field_agrees_with_the_rules(name, peer, tiny):
    pytest.importorskip(peer)
    importlib.import_module(f"benchmarks.field_programs.{name}").contest(**tiny).check(np.random.default_rng(0))


def test_the_plot_reads_what_the_tables_say():
    rows = [Comparison("job", 2.0, "peer", theirs) for theirs in (2400.0, 2.02, 0.5, "over 10 s")]
    blank = "# Title\n\n## Part\n\n<!-- part -->\nold\n<!-- end -->\n"
    written = page.with_block(blank, "part", page.tables([*rows, Figure("mean", verdict(3))]))
    assert "old" not in written and page.speeds(written) == {"Part": {"peer": [1200, 1, 0.25]}}
