"""The two kinds of row that a section yields, and how their numbers are written."""

import statistics
from typing import NamedTuple

LEVEL = 1.05  # a smaller ratio is noise


class Figure(NamedTuple):
    """A measurement that has no peer, with its unit."""

    name: str
    measured: str

    HEADER = "| figure | measured |\n| --- | ---: |"

    def __str__(self):
        return f"| {self.name} | {self.measured} |"


class Comparison(NamedTuple):
    """Our seconds for a job and a peer's. Where the peer gave no answer, `theirs` says why."""

    job: str
    ours: float
    peer: str
    theirs: float | str

    HEADER = "| job | our time | peer | its time | we are |\n| --- | ---: | --- | ---: | ---: |"

    @property
    def speed(self):
        """Ours as a multiple of the peer's, or None."""
        return None if isinstance(self.theirs, str) else self.theirs / self.ours

    def __str__(self):
        theirs, outcome = (duration(self.theirs), verdict(self.speed)) if self.speed else (self.theirs, "")
        return f"| {self.job} | {duration(self.ours)} | {self.peer} | {theirs} | {outcome} |"


def mean_speed(name, comparisons):
    """One figure for all the comparisons in which the peer answered, if there are any."""
    if speeds := [row.speed for row in comparisons if row.speed]:
        yield Figure(f"{name}, geometric mean of {len(speeds)}", verdict(statistics.geometric_mean(speeds)))


def rounded(number, digits=3):
    return f"{float(f'{number:.{digits}g}'):,g}"


def factor(ratio):
    return f"{rounded(ratio, 2)}×"


def verdict(speed):
    if speed > LEVEL:
        return f"{factor(speed)} faster"
    return "level" if speed * LEVEL >= 1 else f"**{factor(1 / speed)} slower**"


def duration(seconds):
    if seconds >= 1:
        return f"{rounded(seconds)} s"
    return f"{rounded(1e3 * seconds)} ms" if seconds >= 1e-3 else f"{rounded(1e6 * seconds)} µs"


def memory(size):
    return f"{rounded(size / 1e9)} GB" if size >= 1e9 else f"{rounded(size / 1e6)} MB"
