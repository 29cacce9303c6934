"""What `explain` says of the memory of loops."""

from __future__ import annotations

from ..analysis import Array, Program
from ..errors import LimitError
from ..rules import Condition
from .choice import Setting
from .gpu.room import plan_on_gpu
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
        plan = thriftiest(form, setting, 0) if setting.choice.gpu is None else plan_on_gpu(form, setting)
    except LimitError as error:
        return [*lines, f"refused: {error}"], 0
    fates: dict[str, list[str]] = {}
    for name, array in plan.setting.choice.compiled.kernel(plan.form._replace(only_measures=True)).nest.arrays.items():
        if array.kind == "chart" and array.source is None and array.sizes:
            fates.setdefault(_fate(array, form.keeps), []).append(name)
    lines += [f"{fate}: {', '.join(names)}" for fate, names in fates.items()]
    lines += ["examples go one by one, to fit in memory"] * (not plan.setting.choice.traits.has_company)
    return lines, plan.nbytes


def _demand(name: str, array: Array, program: Program) -> str:
    accesses, axes = [(x, y) for x in program.statements for y in (x.out, *x.reads) if y.array == name], list[str]()
    for axis in range(len(array.sizes)):  # each is called after the variable that most often stands on it
        used = [x.names[atom] for x, y in accesses for atom, _ in y.indices[axis].terms if isinstance(atom, int)]
        axes.append(max((x for x in used if x not in axes), key=used.count, default=f"a{axis}"))
    region = " and ".join(Condition(bound, ">=").show(axes) for bound in array.demand)
    return f"demand: {name}[{','.join(axes)}] if {region}"


def _fate(array: Array, keeps: bool) -> str:
    if not keeps:
        return "only the last rows are stored" if array.window else "stored whole"
    return _AGAIN[array.again] if array.again else "kept for the gradients"
