"""An older processor in the place of this one, and the IR's interpreter in the place of any."""

from patterned import ir
from patterned.runtime import arguments, compiled, kernels, passes, shares, tasks, trails
from patterned.targets import host


def without_avx512(monkeypatch):
    """It changes nothing where the processor lacks that already."""
    if (own := host.host()).has_avx512:
        monkeypatch.setattr(host, "host", lambda: host.Host(own.triple, "haswell", "+avx2"))


def interpret_loops(monkeypatch):
    """Loops that are compiled from now on are checked, and may touch only the memory that they are given."""
    spans, point, address_of = [(arguments.NOTHING.buffer_info()[0], 8)], arguments.point, arguments.address_of

    class Interpreted(kernels.Library):
        def __init__(self, module):
            ir.check(module)
            self.keys, self.function = (
                dict(module.keys),
                lambda name: lambda table: ir.interpret(module, name, table, spans),
            )

    def noting_tensors(table, places, tensors):
        spans.extend((x.data_ptr(), x.nbytes if x.is_contiguous() else x.untyped_storage().nbytes()) for x in tensors)
        point(table, places, tensors)

    def noting_table(table):
        spans.append((address := address_of(table), max(8, table.nbytes)))
        return address

    for module in compiled, kernels:
        monkeypatch.setattr(module, "Library", Interpreted)
    for module in arguments, passes:
        monkeypatch.setattr(module, "point", noting_tensors)
    for module in arguments, shares, tasks, trails:
        monkeypatch.setattr(module, "address_of", noting_table)
    monkeypatch.setattr(passes, "watched", lambda function, table: (function(table), False))  # NumPy clears the flags
