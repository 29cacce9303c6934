"""The mock accelerator as CUDA: torch's streams and devices, and the stand-in as the driver's library."""

from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import cuda_driver
import devices
import pytest
import torch

from patterned import thresholds
from patterned.query import evaluation, shortcut
from patterned.targets.gpu import EMULATOR, driver
from patterned.util import devices as our_devices

FIRST, SECOND = (torch.device(devices.DEVICE.type, index) for index in range(2))


class MockCuda(NamedTuple):
    driver: cuda_driver.Driver
    traffic: devices.Traffic

    @contextmanager
    def capturing(self, is_capturing=True):
        """Kernels still run, as they would when the graph is replayed."""
        self.traffic.is_capturing = is_capturing
        try:
            yield
        finally:
            self.traffic.is_capturing = False


@contextmanager
def mock_cuda():
    """With a new driver. Its first card is torch's current device."""
    stand_in, traffic = cuda_driver.Driver(), devices.Traffic(current_device=FIRST)

    def card_of(device):
        return stand_in.cards[(traffic.current_device if device is None or device.index is None else device).index]

    @contextmanager
    def on_device(device):
        before, traffic.current_device = traffic.current_device, card_of(device).device
        try:
            yield
        finally:
            traffic.current_device = before

    with pytest.MonkeyPatch.context() as patch, devices.accelerator(traffic):
        patch.setattr(torch.cuda, "device", on_device)
        patch.setattr(torch.cuda, "current_device", lambda: traffic.current_device.index)
        patch.setattr(torch.cuda, "current_stream", lambda x=None: SimpleNamespace(cuda_stream=card_of(x).stream))
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: traffic.is_capturing)
        patch.setattr(driver, "_library", lambda: stand_in.library)
        patch.setattr(driver, "ptx_of", cuda_driver.remembered_ptx)
        for module in evaluation, our_devices:
            patch.setattr(module, "is_cuda", lambda device: device.type == devices.DEVICE.type)
        patch.setattr(shortcut, "_PLAIN", (*shortcut._PLAIN, devices._Resident))
        patch.setattr(thresholds, "OPTIMIZATION", 0)
        EMULATOR.random.seed(0)
        try:
            yield MockCuda(stand_in, traffic)
        finally:
            driver.cuda.cache_clear()
