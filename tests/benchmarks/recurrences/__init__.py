"""Dynamic programs, each as rules and as code written for it alone."""

from .alignments import ALIGN, CTC, TRANSDUCER, WARP
from .chains import CRF, GENOME, HMM, SEGMENTS
from .choices import DENSE_PROCESS, FRECHET, MAZE, PUT
from .knapsack import KNAPSACK
from .layers import MEAN_FIELD, NETWORK, NOISY_OR, SINKHORN
from .parsers import PCFG, TREEBANK
from .phylogeny import PHYLOGENY
from .spans import EISNER, FOLD

PROGRAMS = [CTC, TRANSDUCER, ALIGN, WARP, KNAPSACK, FOLD, EISNER, CRF, HMM, GENOME, SEGMENTS, PCFG, TREEBANK, PHYLOGENY]
#: These need more than sums of products in a built-in semiring.
MIXED_LOOPS, PROCESSES = [FRECHET, PUT, SINKHORN, NETWORK, MEAN_FIELD, NOISY_OR], [MAZE, DENSE_PROCESS]
BY_NAME = {program.name: program for program in PROGRAMS + MIXED_LOOPS + PROCESSES}
