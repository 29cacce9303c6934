"""Rules to stages. `passes` is the whole compiler on one page, and the other modules are its passes and forms."""

from .observations import Derived, absorb_observations
from .passes import forms, lower
from .ways import WAYS, Job, Segment, check_way, choose_ways

__all__ = ["WAYS", "Derived", "Job", "Segment", "absorb_observations", "check_way", "choose_ways", "forms", "lower"]
