"""Exact inference in a factor graph in the UAI format, printed in the competition's answer format.

PR is log10 of the total weight that agrees with the evidence, MAR is every variable's distribution, and
MAP is an assignment of greatest weight.

example:
  patterned infer model.uai --evidence model.uai.evid --task MAR
"""

from __future__ import annotations

import argparse
import math

from ..errors import PatternedError
from ..formats.uai import read_evidence, read_uai
from ..query import Inference
from ..semiring import LogSemiring, ViterbiSemiring
from .collector import collector_paused


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a MARKOV or BAYES file, plain or gzipped; - is standard input")
    parser.add_argument("--evidence", metavar="FILE", help="observed values; each sample gets a line of the answer")
    parser.add_argument("--task", type=str.upper, choices=("PR", "MAR", "MAP"), required=True)


def run(arguments: argparse.Namespace) -> int:
    model = read_uai(arguments.model)
    samples = [{}] if arguments.evidence is None else read_evidence(arguments.evidence, model.sizes)
    with collector_paused():
        answers = [_answer(Inference.of(model, evidence), arguments.task, bool(evidence)) for evidence in samples]
    print(arguments.task, *(" ".join(f"{number:.12g}" for number in answer) for answer in answers), sep="\n")
    return 0


def _answer(inference: Inference, task: str, has_evidence: bool) -> list[float]:
    if task == "PR":
        total = inference.total().item()
        answer = [total / math.log(10)]
    else:
        total, marginals = inference.marginals(ViterbiSemiring() if task == "MAP" else LogSemiring())
        answer = [len(marginals)]
        for marginal in marginals:
            answer += [int(marginal.argmax())] if task == "MAP" else [len(marginal), *marginal.tolist()]
    if total == -math.inf:
        raise PatternedError(
            "the evidence has probability zero" if has_evidence else "every assignment of the model has weight zero"
        )
    return answer
