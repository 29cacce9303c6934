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
    spans, point, fill = [(passes._NO_INTERRUPT.buffer_info()[0], 8)], passes._point, passes._fill

    class Interpreted:
        def __init__(self, module):
            ir.check(module)
            self.keys, self.function = dict(module.keys), lambda name: lambda table: ir.interpret(module, name, table, spans)

    def noting_tensors(kernel, table, kind, parts):
        spans.extend((x.data_ptr(), x.nbytes) for own in parts for x in own.values())
        point(kernel, table, kind, parts)

    def noting_tables(kernel, table, setting, inputs):
        spans.extend((x.ctypes.data, x.nbytes) for x in setting.tables.values())
        fill(kernel, table, setting, inputs)

    monkeypatch.setattr(kernels, "Library", Interpreted)
    monkeypatch.setattr(passes, "_point", noting_tensors)
    monkeypatch.setattr(passes, "_fill", noting_tables)
    monkeypatch.setattr(passes, "watched", lambda function, table: (function(table), False))  # NumPy clears the flags
