import pytest
import torch
from torch.testing import assert_close

from dgnn_fast import ops


@pytest.mark.parametrize(("rows", "width"), [(0, 4), (3, 1), (5, 37)])
def test_gru_gates_match_torchs_cell(rows, width, device):
    cell = torch.nn.GRUCell(3, width, device=device)
    x = torch.randn(rows, 3, device=device) * 5
    hidden = torch.randn(width, rows, device=device).t().requires_grad_()
    gates = x @ cell.weight_ih.t() + cell.bias_ih, hidden @ cell.weight_hh.t() + cell.bias_hh
    found, wanted = ops.gru_gates(*gates, hidden), cell(x, hidden)
    leaves, grad = [hidden, *cell.parameters()], torch.randn_like(wanted)
    assert_close(found, wanted)
    assert_close(
        torch.autograd.grad(found, leaves, grad), torch.autograd.grad(wanted, leaves, grad)
    )


@pytest.mark.parametrize("scale", [1, 1e4, 1e9])
def test_wide_cosine_keeps_the_phase_of_large_angles(scale, device):
    angles = (torch.randn(7, 37, device=device) * scale).requires_grad_()
    found = ops.wide_cosine(angles)
    assert_close(found, angles.cos())
    assert_close(torch.autograd.grad(found.sum(), angles)[0], -angles.sin())


@pytest.mark.parametrize(("name", "widths"), [("gru_gates", (9, 9, 3)), ("wide_cosine", (5,))])
def test_gradcheck_opcheck_and_bad_shapes(name, widths, device):
    inputs = [
        torch.randn(4, w, dtype=torch.float64, device=device).requires_grad_() for w in widths
    ]
    assert torch.autograd.gradcheck(getattr(ops, name), inputs)
    torch.library.opcheck(getattr(torch.ops.dgnn_fast, name).default, tuple(inputs))
    with pytest.raises((ValueError, RuntimeError), match="shape"):
        getattr(ops, name)(inputs[0][0], *inputs[1:])
