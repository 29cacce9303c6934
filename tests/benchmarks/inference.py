"""All marginals of the six widest UAI models in a folder, planning included, on one thread.

python tests/benchmarks/inference.py FOLDER
"""

import math
import multiprocessing
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from timing import Figure, show

from patterned.contract.elimination import min_fill_order
from patterned.formats.uai import read_evidence, read_uai
from patterned.query import Inference

PYAGRUM_SECONDS, PGMPY_SECONDS, PEER_BYTES = 200, 20, 12 * 2**30


def width(model):
    """log2 of the largest table that elimination in min-fill order would build."""
    scopes, widest = [set(scope) for scope in model.scopes], 0.0
    for variable in min_fill_order(model.scopes, (), model.sizes):
        joined = set().union(*(scope for scope in scopes if variable in scope))
        scopes = [scope for scope in scopes if variable not in scope] + [joined - {variable}]
        widest = max(widest, sum(math.log2(model.sizes[other]) for other in joined))
    return widest


def ours(model, evidence):
    return lambda: Inference.of(model, evidence).marginals()[1]


def merged_tables(model):
    """The peers take one factor per set of variables. Each is scaled, since they do not use logarithms."""
    tables = {}
    for scope, table in zip(model.scopes, model.tables, strict=True):
        key = tuple(sorted(scope))
        tables[key] = tables.get(key, 1) * table.exp().numpy().transpose(np.argsort(scope))
    return {scope: table / table.max() for scope, table in tables.items()}


def pyagrum(model, evidence):
    import pyagrum as gum

    gum.setNumberOfThreads(1)
    field = gum.MarkovRandomField()
    for variable, size in enumerate(model.sizes):
        field.add(gum.RangeVariable(f"v{variable}", "", 0, size - 1))
    for scope, table in merged_tables(model).items():
        factor = field.addFactor([f"v{variable}" for variable in scope])
        order = [scope.index(int(name[1:])) for name in reversed(factor.names)]
        factor.fillWith(table.transpose(order).ravel().tolist())

    def run():
        engine = gum.ShaferShenoyMRFInference(field)
        engine.setEvidence({f"v{variable}": value for variable, value in evidence.items()})
        engine.makeInference()
        return [np.array(engine.posterior(variable).tolist()) for variable in range(len(model.sizes))]

    return run


def pgmpy(model, evidence):
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteMarkovNetwork

    network = DiscreteMarkovNetwork()
    network.add_nodes_from(f"v{variable}" for variable in range(len(model.sizes)))
    for scope, table in merged_tables(model).items():
        network.add_edges_from((f"v{a}", f"v{b}") for a in scope for b in scope if a < b)
        network.add_factors(DiscreteFactor([f"v{variable}" for variable in scope], table.shape, table))

    def run():
        engine, seen = VariableElimination(network), {f"v{variable}": value for variable, value in evidence.items()}
        found = [
            np.eye(size)[evidence[v]] if v in evidence else engine.query([f"v{v}"], seen, show_progress=False).values
            for v, size in enumerate(model.sizes)
        ]
        return [values / values.sum() for values in found]

    return run


def _time_in_child(prepare, model, evidence, pipe):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (PEER_BYTES, PEER_BYTES))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    try:
        run = prepare(model, evidence)
        pipe.send("ready")
        start = time.perf_counter()
        marginals = run()
        pipe.send((time.perf_counter() - start, np.concatenate(marginals)))
    except Exception as error:
        print(f"  {prepare.__name__} failed: {error!r}"[:160])


def timed(prepare, model, evidence, seconds):
    """The time and the marginals from a fresh process, or None if it fails or passes the limit."""
    receive, send = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_time_in_child, args=(prepare, model, evidence, send))
    child.start()
    send.close()
    try:
        return receive.recv() if receive.recv() and receive.poll(seconds) else None
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()


def measure(folder):
    models, ratios = {path: read_uai(str(path)) for path in sorted(Path(folder).glob("*.uai"))}, []
    for path in sorted(models, key=lambda path: width(models[path]))[-6:]:
        model, evidence_path = models[path], Path(f"{path}.evid")
        evidence = read_evidence(str(evidence_path), model.sizes)[0] if evidence_path.exists() else {}
        our_time, marginals = timed(ours, model, evidence, PYAGRUM_SECONDS)
        yield Figure(f"{path.stem}, all marginals", our_time, "s")
        for name, peer, limit in ("pyAgrum", pyagrum, PYAGRUM_SECONDS), ("pgmpy", pgmpy, PGMPY_SECONDS):
            if (found := timed(peer, model, evidence, limit)) is None:
                yield Figure(f"{name} ÷ ours, {path.stem}: no answer within {limit} s", math.nan)
                continue
            agrees = np.allclose(found[1], marginals, rtol=0, atol=1e-6)
            yield Figure(f"{name} ÷ ours, {path.stem}{'' if agrees else ' (its answer differs)'}", found[0] / our_time)
            ratios += [found[0] / our_time] * (peer is pyagrum)
    yield Figure(f"pyAgrum ÷ ours, geometric mean of {len(ratios)}", statistics.geometric_mean(ratios), floor=2, aim=10)


if __name__ == "__main__":
    show(measure(sys.argv[1]))
