"""Value and gradients of fourteen dynamic programs, against code written for each alone.

That code is not ours, so it and the script that times it live outside the project:

    python tests/benchmarks/recurrence_speed.py SCRIPT
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict

from timing import Figure, show

RUNS = 3
LINE = re.compile(r"(\w+) +first +(\S+) s .* ratio +(\S+)")


def measure(script):
    firsts, ratios = defaultdict(list), defaultdict(list)
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"PATTERNED_CACHE_DIR": empty}
            printed = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment).stdout
        assert " 0 failed" in printed, printed
        for name, first, ratio in LINE.findall(printed):
            firsts[name].append(float(first))
            ratios[name].append(float(ratio))
    medians = {name: statistics.median(own) for name, own in ratios.items()}
    yield Figure(
        "ours ÷ written by hand, geometric mean", statistics.geometric_mean(medians.values()), "×", 1, 0.5, True
    )
    yield Figure("ours ÷ written by hand, worst", max(medians.values()), "×", 2.5, 1, True)
    yield Figure("slowest first call, nothing cached", max(map(statistics.median, firsts.values())), "s", 10, 4, True)
    yield from (Figure(name, ratio) for name, ratio in medians.items())


if __name__ == "__main__":
    show(measure(sys.argv[1]))
