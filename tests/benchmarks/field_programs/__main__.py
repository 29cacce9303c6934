"""Time some of the field's programs on one thread, and leave the page as it is."""

import argparse

import torch

from . import PEERS, measure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="+", choices=PEERS)
torch.set_num_threads(1)
for row in measure(parser.parse_args().names):
    print(row, flush=True)
