import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from dgnn_fast.errors import command_line

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, suppress_health_check=HealthCheck
)
settings.register_profile("host", settings.get_profile("quick"), max_examples=6)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--cuda-on-host", help="a host build of the CUDA kernels, to test on the CPU")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_kernels: too large for, or not about, the CUDA kernels")
    config.addinivalue_line("markers", "sanitized: also run under the sanitizers")
    if library := config.getoption("--cuda-on-host"):
        import dgnn_fast.ops  # noqa: F401  (its CPU kernels must be there to be replaced)

        torch.ops.load_library(library)
        settings.load_profile("host")


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("DGNN_FAST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set DGNN_FAST_DATA to the folder of public data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session", params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def flags_in_errors():
    with command_line():
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
