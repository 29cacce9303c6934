"""`DistributedDataParallel` averages the gradients of patterned results and of modules, over two ranks on loopback."""

import datetime
import gc
import os
import subprocess
import sys

import pytest
import torch
import torch._dynamo  # each rank would import it otherwise
from torch.nn.parallel import DistributedDataParallel

import patterned as pt

OPTIONS = "static_graph", "find_unused_parameters", "gradient_as_bucket_view", "broadcast_buffers"


class Scaled(torch.nn.Module):
    def __init__(self, equation):
        super().__init__()
        self.equation, self.w = equation, torch.nn.Parameter(torch.ones(2))

    def forward(self, x):
        return pt.einsum(self.equation, self.w, x[0])


def train(rank, meeting):
    torch.distributed.init_process_group("gloo", f"file://{meeting}", datetime.timedelta(seconds=60), 2, rank)
    for option in OPTIONS:
        text, weights = "X += x[i,j] * w[i,j] + p * X", {"w": torch.ones(1, 2), "p": 0.5}
        cases = [(pt.GrammarModule(text, weights, dense=dense), [[[4, 4]], 16]) for dense in (False, True)]
        for module, expected in *cases, (Scaled("i,i->"), [[2, 2]]), (Scaled("i,i->ii"), [[2, 2]]):
            model = DistributedDataParallel(module, **{option: True})
            leaves = [module.w] if isinstance(module, Scaled) else module.weights().values()
            for _ in range(3):
                module.zero_grad()
                model(x=torch.full((1, 2), 1.0 + 2 * rank)).sum().backward()
                assert [x.grad.tolist() for x in leaves] == expected, (module, option)
    # A model that outlived the group would join its threads while holding the GIL, which they may be waiting for.
    del model
    gc.collect()
    torch.distributed.destroy_process_group()
    print("trained", flush=True)


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_gradients_are_averaged_under_each_option(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, tmp_path / "meeting"]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=120, check=True)
    assert done.stdout.count("trained") == 2


if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, (sys.argv[1],), 2, start_method="fork")
