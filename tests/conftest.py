import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

from patterned.cli import main
from patterned.lower import layout

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
    phases=[Phase.explicit, Phase.generate],  # shrinking these examples takes minutes
)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=1500)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture
def command(capsys):
    """Run the `patterned` command in this process; gives (status, stdout, stderr)."""

    def run(*argv):
        try:
            status = main([str(argument) for argument in argv])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(params=["listed", "blocks"])
def either_layout(request, monkeypatch):
    """Small grammars are normally listed cell by cell; this also sends them down the dense path."""
    if request.param == "blocks":
        for name in "_PRODUCTS_PER_RULE", "_TINY_BLOCKS", "_HEAVY_COUPLING":
            monkeypatch.setattr(layout, name, 0)
    return request.param
