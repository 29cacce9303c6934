"""An older processor in the place of this one, and the IR's interpreter in the place of any."""

from patterned import ir
from patterned.runtime import kernels, passes
from patterned.targets import host


def without_avx512(monkeypatch):
    """It changes nothing where the processor lacks that already."""
    if (own := host.host()).has_avx512:
        monkeypatch.setattr(host, "host", lambda: host.Host(own.triple, "haswell", ""))


def interpret_loops(monkeypatch):
    """Loops that are compiled from now on are checked, and may touch only the memory that they are given."""
    spans, run = [], passes._run

    class Interpreted:
        def __init__(self, module):
            ir.check(module)
            self.keys, self.function = module.keys, lambda name: lambda table: ir.interpret(module, name, table, spans)

    def noting(function, tensors_of):
        def call(*arguments):
            found = function(*arguments)
            spans.extend((x.data_ptr(), x.nbytes) for x in tensors_of(found, *arguments))
            return found

        return call

    def run_once(kernel, shares, setting):
        spans.extend((x.ctypes.data, x.nbytes) for x in setting.tables)
        return run(kernel, shares, setting)

    def watched(function, table):
        return function(table), False

    def alone(work, shares, threads, is_long):
        flag = passes.torch.zeros(1, dtype=passes.torch.int64)
        spans.append((flag.data_ptr(), 8))
        for share in range(shares):
            work(share, flag.data_ptr())

    monkeypatch.setattr(kernels, "Library", Interpreted)
    monkeypatch.setattr(passes, "borrow", noting(passes.borrow, lambda block, _: [block]))
    given = noting(passes._addresses, lambda _, kind, parts: [x for own in parts for x in own.values()])
    for name, function in ("_addresses", given), ("_run", run_once), ("watched", watched), ("side_by_side", alone):
        monkeypatch.setattr(passes, name, function)
