"""Fourteen dynamic programs, each as rules and as code written for it alone."""

from .alignments import ALIGN, CTC, TRANSDUCER, WARP
from .chains import CRF, GENOME, HMM, SEGMENTS
from .knapsack import KNAPSACK
from .parsers import PCFG, TREEBANK
from .phylogeny import PHYLOGENY
from .spans import EISNER, FOLD

PROGRAMS = [CTC, TRANSDUCER, ALIGN, WARP, KNAPSACK, FOLD, EISNER, CRF, HMM, GENOME, SEGMENTS, PCFG, TREEBANK, PHYLOGENY]
