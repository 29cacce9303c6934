"""Measure the figures of docs/benchmarks.md again, and rewrite its tables and its plot.

Run it on an idle machine. Sections that are not measured keep their figures.
"""

import argparse
import importlib
import json
import math
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from timing import show

ROOT = Path(__file__).resolve().parent.parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"
# Each section's module, and the outside data that it needs.
SECTIONS = {
    "recurrence_speed": ["checks/recurrences.py"],
    "recurrence_scaling": [],
    "graphs": [],
    "grammar_speed": ["checks/grammar_speed.py"],
    "grammar_scaling": [],
    "kernels": [],
    "training": [],
    "queries": [],
    "inference": ["data/uai"],
    "statistics_fit": [],
    "store_speed": [],
}


def run_section(name, arguments):
    return show(importlib.import_module(name).measure(*arguments))


def table(figures):
    def target(figure, value):
        sign = "≤" if figure.lower_is_better else "≥"
        return "" if value is None else f"{sign} {value:g}{'' if figure.meets(value) else ' (missed)'}"

    def measured(figure):
        if math.isnan(figure.value):
            return ""
        return f"{json.loads(f'{figure.value:.3g}'):,g}{'' if figure.unit == '×' else ' '}{figure.unit}"

    rows = [f"| {f.name} | {measured(f)} | {target(f, f.floor)} | {target(f, f.aim)} |\n" for f in figures]
    return "| figure | measured | floor | aim |\n| --- | ---: | --- | --- |\n" + "".join(rows)


def plot(page):
    """One bar for each comparison on the page that has a floor."""
    import matplotlib

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    rows = re.findall(r"^\| (.*÷.*) \| ([\d.,]+)× \| ([≤≥])", page, re.MULTILINE)[::-1]
    speeds = [float(value.replace(",", "")) ** (1 if sign == "≥" else -1) for _, value, sign in rows]
    figure, axes = plt.subplots(figsize=(10, 0.25 * len(rows) + 1), layout="constrained")
    colours = ["#2a6f97" if speed >= 1 else "#c97b2a" for speed in speeds]
    axes.barh([name for name, _, _ in rows], [speed - 1 for speed in speeds], left=1, color=colours)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="our speed ÷ the other's (left of 1, the other is faster)", ymargin=0.01)
    axes.tick_params(labelsize=8)
    figure.savefig(PAGE.with_suffix(".png"), dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}; by default all")
    parser.add_argument("--data", type=Path, help="the folder of outside data, for the sections that need it")
    arguments = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    os.environ.update(PYTHONPATH=str(ROOT), RAYON_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    for name in arguments.sections or SECTIONS:
        if SECTIONS[name] and arguments.data is None:
            print(f"{name} is skipped, since it needs --data")
            continue
        # A process each, so that one section's threads and caches do not reach the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(run_section, name, [arguments.data / path for path in SECTIONS[name]]).result()
        before, marker, rest = PAGE.read_text().partition(f"<!-- {name} -->\n")
        PAGE.write_text(before + marker + table(figures) + re.sub(r"\A(\|.*\n)*", "", rest))
    plot(PAGE.read_text())


if __name__ == "__main__":
    main()
