import pytest
import torch
from torch.nn.functional import normalize

from dgnn_fast import ops


@pytest.mark.parametrize("shape", [(0, 4), (1, 1), (5, 3), (9, 37), (700, 100)])
def test_matches_torch_with_its_gradient(device, shape):
    x = torch.randn(shape[::-1], device=device).T.requires_grad_()
    pull = torch.randn(shape, device=device)
    ours, theirs = ((y, *torch.autograd.grad(y, x, pull)) for y in (ops.unit_rows(x), normalize(x)))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)


def test_a_row_of_zeros_stays_zero(device):
    assert not ops.unit_rows(torch.zeros(2, 5, device=device)).any()


def test_gradcheck_and_opcheck(device):
    x = torch.randn(3, 5, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(ops.unit_rows, x)
    torch.library.opcheck(torch.ops.dgnn_fast.unit_rows.default, (x,))
