"""Fits in the forms that DeePMD and MACE take, and the ways in which a trainer could misread them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import PatternedError
from .accumulator import Fit
from .elements import ATOMIC_NUMBERS
from .options import Options
from .per_atom import total_key
from .report import Outcome, Outcomes, one_line_each
from .scan import Scan

TRAINERS = {"deepmd": "DeePMD", "mace": "MACE"}

# Data sets have many names for what DeePMD's models output under one.
_ENERGIES = "energy", "ref_energy", "free_energy", "dft_energy", "total_energy", "u0"
_DEEPMD_OUTPUTS = dict.fromkeys(_ENERGIES, "energy") | dict.fromkeys(("polar", "polarizability"), "polarizability")
# The outputs to which one of DeePMD's standard models adds a bias. Its dipole model adds none.
_BIASED_OUTPUTS = "energy", "polarizability", "dos"


def as_deepmd(outcomes: Outcomes, scan: Scan, options: Options) -> str:
    """The two entries that go into the "model" of DeePMD's input."""

    def entries(fit: Fit) -> dict[str, Any]:
        biases = [None if number in fit.undetermined else row.tolist() for number, row in enumerate(fit.bias)]
        return {"type_map": fit.type_map, "preset_out_bias": {_deepmd_output(options.label): biases}}

    return one_line_each(_by_group(outcomes, entries))


def as_mace(outcomes: Outcomes, scan: Scan, options: Options) -> str:
    """The file for MACE's --E0s: atomic numbers and their energies."""

    def entries(fit: Fit) -> dict[str, float]:
        by_number = {_atomic_number(name): energy for name, energy in _mace_energies(fit, options).items()}
        return {str(number): by_number[number] for number in sorted(by_number)}

    return json.dumps(_by_group(outcomes, entries))


def remarks_on_form(form: str, options: Options) -> Iterator[str]:
    """What the trainer would get wrong about any fit with these options."""
    trainer = TRAINERS[form]
    if options.minus is not None:
        yield (
            f"these are corrections to the references of the model that gave {options.minus}, and {trainer} would take "
            "them for the references themselves; add them to that model's before handing them over"
        )
    if options.group_by is not None:
        yield f"there is an entry for each {options.group_by}, and {trainer} takes one entry for each model or head"
    if form == "mace" and options.intensive:
        yield "MACE adds its E0s up over a frame's atoms, and an intensive fit takes their mean"
    if form == "deepmd" and (output := _deepmd_output(options.label)) not in _BIASED_OUTPUTS:
        yield (
            f"DeePMD will ignore the key {output!r} unless the model is a property fit with that property_name; "
            "if the label is an energy, rename the key to 'energy'"
        )


def remarks_on_types(form: str, outcome: Outcome, options: Options) -> Iterator[str]:
    """What the trainer would get wrong about the types that are in no frame of the data."""
    fit, scan = outcome
    absent = [x for x in fit.type_map or [] if x not in (*fit.observed, *scan.unlabelled_types)]
    if form == "mace" and (extra := [name for name in absent if name in _mace_energies(fit, options)]):
        yield (
            f"MACE is given {', '.join(extra)}, which no fitted frame has; it builds its table of elements "
            "from the training frames, and ignores the E0s of any others"
        )


def _by_group(outcomes: Outcomes, entries: Callable[[Fit], dict[str, Any]]) -> dict[str, Any]:
    if None in outcomes:
        return entries(outcomes[None].fit)
    return {value: entries(outcome.fit) for value, outcome in outcomes.items()}


def _deepmd_output(label: str) -> str:
    return _DEEPMD_OUTPUTS.get(total_key(label).lower(), total_key(label))


def _atomic_number(name: str) -> int:
    return ATOMIC_NUMBERS.get(name.capitalize(), 0)


def _mace_energies(fit: Fit, options: Options) -> dict[str, float]:
    """The bias of each type that MACE is given."""
    if fit.bias[0].size != 1:
        raise PatternedError(
            f"MACE takes one number for each element, and {options.label} has shape {fit.bias.shape[1:]}"
        )
    energies: dict[str, float] = {}
    for number, (name, bias) in enumerate(zip(fit.type_map or [], fit.bias.ravel().tolist(), strict=True)):
        is_unused = name not in fit.observed and (name in options.exclude or not _atomic_number(name))
        if number in fit.undetermined or is_unused:
            continue
        if not _atomic_number(name) or _atomic_number(name) in map(_atomic_number, energies):
            hint = "; name the data's numbers with --type-map, as in 1=H,2=O" * name.isdigit()
            raise PatternedError(
                f"MACE takes one energy for each element, and the type {name} is not one of its own{hint}"
            )
        energies[name] = bias
    return energies
