"""Turner's energy model as log weights for the rules of `mccaskill`, read from ViennaRNA's Boltzmann factors.

Bases count from 1 in the order ACGU, and 0 stands beyond either end. Kinds of pair count from 1 too.
"""

import ctypes

import numpy as np
import RNA
import torch

BASES = "ACGU"
PAIRS = ["CG", "GC", "GU", "UG", "AU", "UA"]
LONGEST_LOOP = 30
KINDS, NEIGHBORS, SIZES = 8, 5, LONGEST_LOOP + 1  # the lengths of ViennaRNA's axes
GENERIC, ONE_BY_MANY, TWO_BY_THREE = range(3)  # interior loops that have a table of mismatches


def model_details():
    return RNA.md(dangles=2, special_hp=0)


def pair_kinds():
    kind = torch.full((NEIGHBORS, NEIGHBORS), -1)
    for number, (first, second) in enumerate(PAIRS, 1):
        kind[BASES.index(first) + 1, BASES.index(second) + 1] = number
    return kind


def interior_sorts():
    """By the lengths of a loop's sides. It is -1 for the loops that have rules of their own."""
    sides = torch.arange(SIZES)
    short, long = torch.minimum(sides[:, None], sides), torch.maximum(sides[:, None], sides)
    sort = torch.full((SIZES, SIZES), GENERIC)
    sort[short == 1] = ONE_BY_MANY
    sort[(short == 2) & (long == 3)] = TWO_BY_THREE
    sort[(short == 0) | (long <= 2)] = -1
    return sort


def log_weights(bases):
    factors = RNA.exp_param(model_details())

    def table(name, *shape):
        """The bindings give an array as a bare pointer."""
        pointer = ctypes.cast(int(getattr(factors, f"exp{name}")), ctypes.POINTER(ctypes.c_double))
        return torch.tensor(np.ctypeslib.as_array(pointer, shape)).log()

    def number(name):
        return torch.tensor(getattr(factors, f"exp{name}"), dtype=torch.float64).log()

    def mismatches(name):
        return table(f"mismatch{name}", KINDS, NEIGHBORS, NEIGHBORS)

    au = number("TermAU") * (torch.arange(KINDS) > PAIRS.index("GC") + 1)
    exterior = mismatches("Ext")
    exterior[:, :, 0], exterior[:, 0, :] = table("dangle5", KINDS, NEIGHBORS), table("dangle3", KINDS, NEIGHBORS)
    exterior[:, 0, 0] = 0

    # Past its table, a hairpin's energy grows with the logarithm of its size. `lxc` is in tens of the unit of kT.
    sizes = torch.arange(bases)
    excess = (sizes.double() / LONGEST_LOOP).clamp(min=1).log()
    hairpin = table("hairpin", SIZES)[sizes.clamp(max=LONGEST_LOOP)] - 10 * factors.lxc / factors.kT * excess

    left, right = torch.arange(SIZES)[:, None], torch.arange(SIZES)
    asymmetry = table("ninio", 5, SIZES)[2]
    interior = table("internal", SIZES)[(left + right).clamp(max=LONGEST_LOOP)] + asymmetry[(left - right).abs()]
    return {
        "au": au,
        "exterior": exterior + au[:, None, None],
        "hairpin": hairpin,
        "mismatchH": mismatches("H"),
        "stack": table("stack", KINDS, KINDS),
        "bulge": table("bulge", SIZES),
        "int11": table("int11", KINDS, KINDS, *[NEIGHBORS] * 2),
        "int21": table("int21", KINDS, KINDS, *[NEIGHBORS] * 3),
        "int22": table("int22", KINDS, KINDS, *[NEIGHBORS] * 4),
        "interior": interior,
        "mismatchI": torch.stack([mismatches("I"), mismatches("1nI"), mismatches("23I")]),
        "closing": number("MLclosing"),
        "branch": mismatches("M") + (table("MLintern", KINDS) + au)[:, None, None],
        "unpaired": number("MLbase"),
        "run": number("MLbase") * sizes,
    }
