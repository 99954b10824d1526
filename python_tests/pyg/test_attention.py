"""Our attention layers against PyG's, in outputs and gradients."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from dgnn_fast import ops, pyg

theirs = pytest.importorskip("torch_geometric.nn")


def outcome(module, output, *inputs):
    wanted = [*inputs, *(p for _, p in sorted(module.named_parameters()))]
    pull = torch.linspace(-1, 1, output.numel(), dtype=output.dtype).view_as(output).cos()
    return output, torch.autograd.grad(output, wanted, pull, materialize_grads=True)


@given(
    options=st.fixed_dictionaries(
        dict.fromkeys(("concat", "beta", "bias", "root_weight"), st.booleans())
        | {"heads": st.integers(1, 3), "edge_dim": st.sampled_from([None, 3])}
    ),
    edges=st.sampled_from([0, 1, 9, 200]),
    two_sides=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_transformer_conv(options, edges, two_sides, dtype):
    widths = (5, 4) if two_sides else 5
    peer, layer = (kind.TransformerConv(widths, 6, **options).to(dtype) for kind in (theirs, pyg))
    layer.load_state_dict(peer.state_dict())
    sides = [torch.randn(30, 5), torch.randn(25, 4)][: 1 + two_sides]
    attr = [torch.randn(edges, 3)] if options["edge_dim"] else []
    inputs = [part.to(dtype).requires_grad_() for part in (*sides, *attr)]
    x = tuple(inputs[:2]) if two_sides else inputs[0]
    index, found = torch.randint(25, (2, edges)), []
    for module in (layer, peer):
        out, (_, weights) = module(x, index, *inputs[len(sides) :], return_attention_weights=True)
        found.append((weights, outcome(module, out, *inputs)))
    tolerance = 1e-4 if dtype == torch.float32 else 1e-10
    assert_close(*found, atol=tolerance, rtol=tolerance)


def test_the_embedding_is_that_of_pygs_example():
    clock = theirs.models.tgn.TimeEncoder(7)
    module = pyg.GraphAttentionEmbedding(5, 8, 3, clock).double().eval()
    conv = theirs.TransformerConv(5, 4, heads=2, edge_dim=10)
    peer = torch.nn.ModuleDict({"time_enc": clock, "conv": conv}).double()
    peer.load_state_dict(module.state_dict())
    x, msg = (torch.randn(size).double().requires_grad_() for size in ((20, 5), (90, 3)))
    index, last, t = torch.randint(20, (2, 90)), *(torch.randint(10**6, (n,)) for n in (20, 90))
    wanted = conv(x, index, torch.cat((clock((last[index[0]] - t).double()), msg), 1))
    got = module(x, last, index, t, msg)
    assert_close(outcome(module, got, x, msg), outcome(peer, wanted, x, msg), atol=1e-6, rtol=1e-6)


def test_dropout_keeps_the_mean_and_has_the_right_gradient():
    edges, table = torch.arange(4000), torch.ones(4000, 1, dtype=torch.float64)
    mixed, _ = ops.neighbor_attention(table[:, None], table, edges, edges, dropout=0.25)
    assert mixed.unique().tolist() == pytest.approx([0, 4 / 3])
    assert float(mixed.mean()) == pytest.approx(1, abs=0.04)

    def attend(query, table):
        torch.manual_seed(0)
        return ops.neighbor_attention(query, table, edges[:12] % 5, edges[:12] % 3, dropout=0.5)[0]

    inputs = [torch.randn(size).double().requires_grad_() for size in ((3, 2, 4), (5, 4))]
    assert torch.autograd.gradcheck(attend, inputs)


def test_bad_edges_are_refused():
    layer, x = pyg.TransformerConv(2, 2), torch.ones(3, 2)
    for index in ([[3], [0]], [[0], [3]], [[0], [-1]]):
        with pytest.raises(IndexError, match="holds"):
            layer(x, torch.tensor(index))
    with pytest.raises(ValueError, match="edge_dim"):
        layer(x, torch.tensor([[0], [1]]), torch.ones(1, 2))
