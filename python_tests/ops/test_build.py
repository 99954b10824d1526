import os

import pytest
import torch

from dgnn_fast import ops

CPU_ONLY = ("linear", "history", "profile", "huge_pages")


@pytest.mark.cpu_kernels
def test_every_op_has_a_compiled_cuda_kernel():
    if "cuda" not in ops.build_info()["backends"]:
        assert os.environ.get("DGNN_FAST_CUDA") != "1"
        pytest.skip("built without nvcc")
    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("dgnn_fast::")]
    names = [name for name in names if not any(word in name for word in CPU_ONLY)]
    assert len(names) > 15
    for name in names:
        assert any(
            line.startswith("CUDA: ") and "csrc" in line
            for line in torch._C._dispatch_dump(name).splitlines()
        ), name
