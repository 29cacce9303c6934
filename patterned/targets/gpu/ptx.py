"""A module as PTX, the assembly language that NVIDIA's driver compiles for whichever GPU it has."""

from __future__ import annotations

from functools import cache

from llvmlite import binding

from ... import thresholds
from ...ir import ADDRESS, Block, Module, Op, show
from .. import disk
from ..host import Host
from ..llvm import Writer, name_of, type_of, typed
from ..lowering import lowered
from ..machine import LOCK, name_for, optimized

#: The first whose warps can be split into teams.
VOLTA = Host("nvptx64-nvidia-cuda", "sm_70", "+ptx63")

# A table of more entries needs a later version of the language, and so a later driver.
_SHORT_TABLE, _FOR_LONG_TABLES = 512, VOLTA._replace(features="+ptx81")
_PLACES = {"thread": "tid", "threads": "ntid", "block": "ctaid", "blocks": "nctaid"}
_OPAQUE_SUM = 'asm "add.s64 $0, $1, $2;", "=l,l,l"'
_WAITS = {"barrier": "barrier0", "warp_barrier": "bar.warp.sync", "fence": "membar.gl"}


def ptx_of(module: Module) -> str:
    machine = VOLTA if len(module.keys) <= _SHORT_TABLE else _FOR_LONG_TABLES
    text = _PtxWriter.text_of(lowered(module, machine), machine)
    if (ptx := disk.stored(name := name_for(text, machine))) is None:
        with LOCK:
            maker = _target().create_target_machine(machine.processor, machine.features, thresholds.OPTIMIZATION)
            disk.store(name, ptx := maker.emit_assembly(optimized(text, maker)).encode())
    return ptx.decode()


def dump(module: Module) -> None:
    def files() -> dict[str, str]:
        name = disk.name_for(ptx := ptx_of(module))[:16]
        return {f"{name}.ir": show(module), f"{name}.ptx": ptx}

    disk.dump(files)


@cache
def _target() -> binding.Target:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(VOLTA.triple)


class _PtxWriter(Writer):
    def _heading(self) -> str:
        table = f"ptr byval([{len(self._shared.module.keys)} x i64]) align 8 {name_of(self._function.parameters[0])}"
        return f"define ptx_kernel void @{self._function.name}({table}) convergent nounwind"

    def _hint(self, block: Block) -> str:
        """Most loops make one turn in each thread."""
        return self._shared.loop_hint("llvm.loop.unroll.disable") if block.repeats else ""

    def _instruction(self, op: Op) -> str | None:
        call, operands = self._shared.call, list(map(typed, op.operands))
        match op.name:
            case "place":
                register = self._compute(call("i32", f"llvm.nvvm.read.ptx.sreg.{_PLACES[op.detail]}.x"))
                return f"zext i32 {register} to i64"
            case "on_chip":
                self._shared.declarations["@chip = external addrspace(3) global [0 x i8], align 16"] = None
                return f"getelementptr i8, ptr addrspacecast (ptr addrspace(3) @chip to ptr), {operands[0]}"
            case "barrier" | "warp_barrier" | "fence":
                return call("void", f"llvm.nvvm.{_WAITS[op.name]}", *operands)
            case "step":  # if LLVM saw the counter, it would keep an address in registers for each access in the loop
                return f"call i64 {_OPAQUE_SUM}({', '.join(operands)}) memory(none) nounwind willreturn"
            case "exchange":
                value, source, mask = operands
                return call("i32", "llvm.nvvm.shfl.sync.idx.i32", mask, value, source, "i32 31")
            case "atomic_add" | "atomic_max":
                kind = op.operands[2].type
                place = self._compute(f"getelementptr {type_of(kind)}, {operands[0]}, {operands[1]}")
                name = "f" * kind.is_float + op.name.removeprefix("atomic_")
                return f'atomicrmw {name} ptr {place}, {operands[2]} syncscope("device") monotonic'
        instruction = super()._instruction(op)
        if op.name == "argument" and op.result is not None and op.result.type.scalar == ADDRESS:
            in_global_memory = self._compute(f"addrspacecast ptr {self._compute(str(instruction))} to ptr addrspace(1)")
            return f"addrspacecast ptr addrspace(1) {in_global_memory} to ptr"
        if op.name == "load" and op.detail in self._shared.module.unchanging:
            return f"{instruction}, !invariant.load !{{}}"
        return instruction
