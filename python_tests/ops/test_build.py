import os
import runpy
from pathlib import Path

import pytest
import torch

from dgnn_fast import ops
from python_tests.gpu.mock import CPU_ONLY_OPS


@pytest.mark.cpu_kernels
def test_every_op_has_a_compiled_cuda_kernel():
    if "cuda" not in ops.build_info()["backends"]:
        assert os.environ.get("DGNN_FAST_CUDA") != "1"
        pytest.skip("built without nvcc")
    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("dgnn_fast::")]
    names = [name for name in names if not any(word in name for word in CPU_ONLY_OPS)]
    assert len(names) > 15
    for name in names:
        assert any(
            line.startswith("CUDA: ") and "csrc" in line
            for line in torch._C._dispatch_dump(name).splitlines()
        ), name


@pytest.mark.cpu_kernels
def test_dense_layers_find_the_onednn_micro_kernel():
    """It is private to torch, and without it results stay right while training slows."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("only used with AVX2 or AVX-512")
    with torch.profiler.profile() as profile:
        ops.linear(torch.ones(64, 8), torch.ones(8, 8))
    assert "dgnn_fast::linear" in {event.name for event in profile.events()}


@pytest.fixture
def setup_script(monkeypatch):
    pytest.importorskip("setuptools")

    def load(switch=None):
        monkeypatch.setenv("DGNN_FAST_CUDA", switch or "")
        return runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))

    return load


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(
    ("cuda", "switch", "wanted"),
    [("None", None, False), ("None", "1", True), ("'13.0'", None, True), ("'13.0'", "0", False)],
)
def test_cuda_is_built_where_torch_has_it_or_the_user_insists(
    setup_script, tmp_path, cuda, switch, wanted
):
    (tmp_path / "version.py").write_text(f"__version__ = '2.13.0'\ncuda: Optional[str] = {cuda}\n")
    assert setup_script(switch)["wants_cuda"](tmp_path) == wanted


CUDA_12_4, CUDA_13 = {60, 70, 75, 80, 86, 89, 90}, {75, 80, 86, 89, 90, 100, 103, 120}


@pytest.mark.cpu_kernels
@pytest.mark.parametrize(
    ("cards", "supported", "wanted"),
    [
        (set(), CUDA_13, "75-real;80-real;90-real;100-real;120-real;120-virtual"),
        (set(), CUDA_12_4, "70-real;75-real;80-real;90-real;90-virtual"),
        ({70}, CUDA_12_4, "70-real"),
        ({70, 75, 121}, CUDA_13, "120-real;75-real"),
        ({120}, CUDA_12_4, "90-virtual"),
    ],
)
def test_machine_code_is_built_for_the_cards_at_hand(setup_script, cards, supported, wanted):
    assert setup_script()["architectures"](cards, supported) == wanted
