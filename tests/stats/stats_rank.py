"""One of the ranks of test_stats_distributed.py. It writes what it found to RANK.pickle."""

import os
import pickle
import sys
from pathlib import Path

import torch.distributed as dist
from stats_data import NAMES, bits, molecules

from patterned import PatternedError
from patterned.stats import Meter, ReduStatScanner
from patterned.stats.readers import xyz


def main(directory, rank):
    dist.init_process_group("gloo", f"file://{directory}/meeting", rank=rank, world_size=3)
    found = {}

    files, cache = [directory / "a.xyz", directory / "b.xyz"], directory / "sums"
    scanner = ReduStatScanner(files, intensive=True, cache=cache)
    found["two files"], found["seen"] = bits(scanner.solve()), scanner.scan().meters["energy"].num_seen
    scanner = ReduStatScanner(files, intensive=True, cache=cache)
    found["cached"] = scanner.scan().from_cache and bits(scanner.solve())
    _, counts, energies = molecules(60)
    found["dataset"] = bits(ReduStatScanner(list(zip(counts, energies, strict=True)), type_map=NAMES).solve())
    xyz._CHUNK_BYTES = 500
    found["shared files"] = bits(ReduStatScanner(files, intensive=True).solve())

    meter = Meter()
    meter.add([[1.0, 2.0], [], [6.0]][rank])
    found["handles"] = [handle.wait() for handle in meter.reduce()]
    found["meter"] = meter.num_seen, meter.min_val, meter.max_val, meter.mean_val, meter.std

    for name, paths in ("bad frame", [files[0], directory / "bad.xyz"]), ("other data", files[: 1 + rank]):
        try:
            ReduStatScanner(paths).scan()
        except PatternedError as error:
            found[name] = str(error)
    (directory / f"{rank}.pickle").write_bytes(pickle.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ["RANK"]))
