"""Rules to stages. `passes` is the whole compiler on one page, and the other modules are its passes and forms."""

from .observations import absorb_observations
from .passes import all_in_loops, forms, lower
from .sharing import share_sums
from .ways import WAYS, Job, Segment, check_way, choose_ways, wants_loops

__all__ = [
    "WAYS",
    "Job",
    "Segment",
    "absorb_observations",
    "all_in_loops",
    "check_way",
    "choose_ways",
    "forms",
    "lower",
    "share_sums",
    "wants_loops",
]
