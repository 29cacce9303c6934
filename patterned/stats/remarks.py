"""What the command says about the frames that a fit did not use, or used in a way that may surprise."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from .elements import is_number
from .options import Options
from .readers.search import PassedOver, passed_over_messages
from .report import Outcome
from .scan import Scan


def remarks_on_frames(scan: Scan, options: Options) -> Iterator[str]:
    """Remarks on the whole of the data."""
    if scan.sample is not None:
        yield f"this is a fit to a sample: at most {scan.sample:,} frames of each system, {scan.frames:,} in all"
    total = scan.frames + scan.unlabelled + scan.invalid + scan.isolated + scan.ungrouped
    left_out = {
        f"have no {' or no '.join(options.keys)}": scan.unlabelled,
        f"have no finite number for {' or for '.join(options.keys)}": scan.invalid,
        f"have no {options.group_by} to group by": scan.ungrouped,
    }
    for reason, count in left_out.items():
        if count:
            yield f"left out {count:,} of {total:,} {'chosen ' * bool(options.where)}frames, which {reason}"
    reported = {entry.path for entry in scan.passed_over}
    empty = [row.source for row in scan.sources if row.read == 0 and row.source not in reported]
    yield from passed_over_messages([PassedOver(source, "it holds no frames") for source in empty])
    if any(row.read is None for row in scan.sources):
        yield "the cache is from an earlier release, and lacks each source's frames and heads; delete it to get those"
    if options.type_map is None and (numbers := list(filter(is_number, scan.accumulator.observed))):
        yield (
            f"the data has the numbers {', '.join(numbers)} in place of species, and each was fitted as a type of its "
            "own; name them with --type-map, as in 1=H,2=O"
        )


def remarks_on_fit(outcome: Outcome, options: Options, assigned: Collection[str]) -> Iterator[str]:
    """Remarks on one fit's types."""
    fit, scan = outcome
    settled = {*assigned, *options.exclude, *(reference.name for reference in scan.references)}
    # An older cache counts the frames of one atom without naming their types.
    free = [name for name in scan.one_atom_types or fit.observed if name not in settled]
    if scan.one_atom_frames and free:
        marking = "give them config_type=IsolatedAtom" if options.isolated_atoms else "use --isolated-atoms"
        yield (
            f"frames of a single atom ({scan.one_atom_frames:,}) were fitted like any other. If they are isolated "
            f"atoms, {marking}, or --assign {', '.join(free)}; "
            "MACE prefers the isolated atoms in its training file to its E0s"
        )
