import pytest
import torch

from support import watch_results
from trainkern_torch import _recurrent


def pytest_addoption(parser):
    parser.addoption(
        "--compile-backend",
        default="aot_eager",
        help="for torch.compile. The default captures the same graphs as inductor, but runs no C++ compiler",
    )


@pytest.fixture
def compiled(request):
    torch.compiler.reset()
    backend = request.config.getoption("--compile-backend")
    return lambda function, **options: torch.compile(function, backend=backend, **options)


@pytest.fixture
def tapes(monkeypatch):
    """A weak reference to each tape that has been recorded."""
    return watch_results(monkeypatch, _recurrent, "_record")


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    torch.manual_seed(0)
    torch.set_num_threads(1)
