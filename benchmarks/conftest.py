"""Options and fixtures of the speed suites."""

import os
from pathlib import Path

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the op and training suites run")


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("DGNN_FAST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set DGNN_FAST_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture
def finished(device):
    """Wraps a call so that it returns only once the device has done its work."""

    def wrap(call):
        def waiting():
            call()
            torch.cuda.synchronize(device)

        return waiting if device.type == "cuda" else call

    return wrap
