"""Writing rows into docs/benchmarks.md, and reading its comparisons back.

A section's tables stand between `<!-- its name -->` and `<!-- end -->`.
"""

import re

from .rows import Comparison, Figure
from .setting import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"
COMPARISON = re.compile(r"^\|.*\|.*\| (.*) \|.*\| \**(?:level|([\d.,]+)× (faster|slower))\** \|$", re.MULTILINE)


def tables(rows):
    by_kind = {kind: [str(row) for row in rows if isinstance(row, kind)] for kind in (Comparison, Figure)}
    return "\n\n".join("\n".join([kind.HEADER, *lines]) for kind, lines in by_kind.items() if lines)


def with_block(page, name, text):
    start = page.index(f"<!-- {name} -->\n")
    return f"{page[:start]}<!-- {name} -->\n{text}\n\n{page[page.index('<!-- end -->', start) :]}"


def write_block(name, text):
    PAGE.write_text(with_block(PAGE.read_text("utf-8"), name, text), "utf-8")


def speeds(page):
    """Our speeds as multiples of each peer's, by heading and peer."""
    found = {}
    for part in page.split("\n## ")[1:]:
        heading = part.partition("\n")[0]
        for peer, number, direction in COMPARISON.findall(part):
            ratio = float(number.replace(",", "") or 1)
            found.setdefault(heading, {}).setdefault(peer, []).append(1 / ratio if direction == "slower" else ratio)
    return found
