"""Value and all gradients of nine grammars, against recorded times of fggs.

Most are other people's files, so they and the script that times them live outside the project:

    python tests/benchmarks/grammar_speed.py SCRIPT
"""

import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from timing import Figure, show

RUNS = 3
LINE = re.compile(r"(\w+) +first +(\S+) s \( *([^)]+?)x?\) +again +(\S+) s \( *([^)]+?)x?\) +(\d+) MB")
TARGETS = {"first": (15, 50, 1.5), "again": (100, 400, 3)}


def measure(script):
    environment, rows = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent.parent)}, defaultdict(list)
    for _ in range(RUNS):
        printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True, env=environment)
        for name, *numbers in LINE.findall(printed.stdout):
            rows[name].append([None if number == "no peer" else float(number) for number in numbers])
    medians = {name: [c[0] and statistics.median(c) for c in zip(*runs, strict=True)] for name, runs in rows.items()}
    for column, (kind, (floor, aim, least)) in zip((1, 3), TARGETS.items(), strict=True):
        ratios = {name: row[column] for name, row in medians.items() if row[column]}
        yield Figure(
            f"fggs ÷ ours, {kind}, geometric mean", statistics.geometric_mean(ratios.values()), "×", floor, aim
        )
        yield Figure(f"fggs ÷ ours, {kind}, least ({min(ratios, key=ratios.get)})", min(ratios.values()), floor=least)
    for name, (first, ratio, again, _, megabytes) in medians.items():
        yield Figure(f"{name}, first", 1000 * first, "ms", None if ratio else 2500, None, True)
        yield Figure(f"{name}, again", 1000 * again, "ms")
        if not ratio:
            yield Figure(f"{name}, peak memory", megabytes, "MB", 600, None, True)


if __name__ == "__main__":
    show(measure(sys.argv[1]))
