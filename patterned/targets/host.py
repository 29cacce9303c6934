"""The processor that code is made for."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from llvmlite import binding


class Host(NamedTuple):
    triple: str
    processor: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    @cache  # noqa: B019 (there is one host)
    def has_avx512(self) -> bool:
        """It brings quick masked stores, and instructions for the parts of a float."""
        return all(self.has(f"avx512{name}") for name in ("f", "vl", "bw", "dq"))

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def vector_bytes(self) -> int:
        """Those of one register, or of two with NEON or SSE, whose four lanes would not repay a loop's other work."""
        return 64 if self.has_avx512 else 32

    @property
    def registers(self) -> int:
        """How many such vectors it holds."""
        return 32 if self.has_avx512 else 16


@cache
def host() -> Host:
    """This machine's."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return Host(binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
