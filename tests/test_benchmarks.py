"""The benchmarks' rivals compute what the rules do. Nothing is timed."""

import numpy as np
import pytest
from benchmarks.recurrences import PROGRAMS
from benchmarks.recurrences.program import assert_agree, by_rules


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_code_written_by_hand_agrees_with_the_rules(program):
    rng, module = np.random.default_rng(0), program.module()
    for _ in range(3):
        inputs = program.draw(rng, **program.tiny)
        assert_agree(by_rules(module, **inputs), program.by_hand(**inputs))
