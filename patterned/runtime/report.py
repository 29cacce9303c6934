"""What `explain` says of the memory of loops."""

from __future__ import annotations

import torch

from ..analysis import Array, Program
from ..errors import LimitError
from ..rules import Condition, variables_in
from ..util.devices import HOST
from .choice import Setting
from .kernels import Form
from .thrift import thriftiest

_AGAIN = {
    "group": "computed again for each group of examples",
    "segment": "computed again from checkpoints",
    "row": "computed again a row at a time",
}


def memory_lines(form: Form, setting: Setting) -> tuple[list[str], int]:
    """With the bytes that a call would take."""
    program = setting.choice.compiled.program
    lines = [_demand(name, array, program) for name, array in program.arrays.items() if array.demand]
    lines += [f"{x.array} has a band of {setting.sizes[x.name('width')]:,} cells a row" for x in program.bands]
    try:
        plan = thriftiest(form, setting, [torch.empty(0, device=HOST)] * len(form.inputs), 0)
    except LimitError as error:
        return [*lines, f"refused: {error}"], 0
    nest, fates = (
        plan.setting.choice.compiled.kernel(plan.form._replace(only_measures=True)).nest,
        dict[str, list[str]](),
    )
    for name, array in nest.arrays.items():
        if array.kind == "chart" and array.source is None and array.sizes:
            fates.setdefault(_fate(array, form.keeps), []).append(name)
    lines += [f"{fate}: {', '.join(names)}" for fate, names in fates.items()]
    lines += ["examples go one by one, to fit in memory"] * (not plan.setting.choice.traits.has_company)
    return lines, plan.nbytes


def _demand(name: str, array: Array, program: Program) -> str:
    accesses = [(x, own) for x in program.statements for own in (x.out, *x.factors) if own.array == name]
    used = [
        [x.names[v] for x, own in accesses for v in variables_in([own.indices[axis]])[:1]]
        for axis in range(len(array.sizes))
    ]
    axes = [max(own, key=own.count, default="") for own in used]
    axes = axes if "" not in axes and len(set(axes)) == len(axes) else [f"a{axis}" for axis in range(len(axes))]
    region = " and ".join(Condition(bound, ">=").show(axes) for bound in array.demand)
    return f"demand: {name}[{','.join(axes)}] if {region}"


def _fate(array: Array, keeps: bool) -> str:
    if not keeps:
        return "only the last rows are stored" if array.window else "stored whole"
    return _AGAIN[array.again] if array.again else "kept for the gradients"
