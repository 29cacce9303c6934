"""What a run has to work with: the machine, and the peers that are installed."""

import importlib.metadata
import os
import platform
import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ["torch", "numpy", "scipy", "numba", "ase", "biopython", "hmmlearn", "pgmpy", "pyagrum", "python-graphblas"]
PACKAGES += ["pyhmmer", "pytorch-crf", "stormpy", "torch-semiring-einsum", "torch-struct", "tropical-gemm"]
PACKAGES += ["tslearn", "ViennaRNA"]


def version(package):
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


@cache
def installed(package):
    """Whether a peer is there. Says so once if it is not."""
    if version(package) is None:
        print(f"{package} is not installed, so what needs it is skipped. See docs/benchmarks.md.", flush=True)
    return version(package) is not None


def description():
    details = Path("/proc/cpuinfo").read_text()
    processor = re.search(r"model name\s*: (.*)|$", details)[1] or platform.machine()
    vectors = ", AVX-512" if "avx512f" in details else ""
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = ", ".join(f"{package} {version(package)}" for package in PACKAGES if version(package))
    machine = f"{processor} ({os.cpu_count()} cores{vectors}, {gibibytes:.0f} GiB)"
    return f"Measured on {machine}, under {platform.system()} and Python {platform.python_version()}, with {versions}."
