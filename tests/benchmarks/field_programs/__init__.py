"""Programs as large as their fields run them, each against the code that its field uses.

To time some alone, from the folder `tests`: `python -m benchmarks.field_programs plan7 mccaskill low_rank`.
"""

import importlib

from ..setting import installed

#: Each comparison's module, and the package that it needs.
PEERS = {"plan7": "pyhmmer", "mccaskill": "ViennaRNA", "low_rank": "torch"}


def measure(names=PEERS):
    for name in names:
        if installed(PEERS[name]):
            yield importlib.import_module(f".{name}", __name__).contest().comparison()
