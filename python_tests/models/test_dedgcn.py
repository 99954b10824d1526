import itertools

import pytest
import torch
from torch.testing import assert_close

from dgnn_fast.models import DEDGCN
from dgnn_fast.nn import EvolvingGCN, Graph, GraphWindow
from python_tests.reference.dedgcn import PlainDEDGCN, normalized_adjacency

NODES, DIM = 30, 7


def snapshots(count, device):
    """Each both over its active nodes and over all; with loops, repeats and an empty one."""
    x, graphs, plain = torch.randn(NODES, DIM, dtype=torch.float64), [], []
    for edges in [12, 0, *[15] * (count - 2)]:
        ends, weight = torch.randint(NODES, (2, edges)), torch.rand(edges, dtype=torch.float64)
        ends[1, :1] = ends[0, :1]
        nodes, places = ends.unique(return_inverse=True)
        graphs.append(Graph(x[nodes].to(device), places, weight, nodes))
        adjacency = normalized_adjacency(NODES, ends, weight)
        plain.append((adjacency, adjacency @ x))
    return x, graphs, plain


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("followed", [None, 6])
def test_loss_and_gradients_match_plain_pytorch(device, literal, followed):
    model = DEDGCN(DIM, width=10, window=3, literal=literal).double()
    plain = PlainDEDGCN(model, literal)
    x, graphs, whole = snapshots(4, device)
    nodes, edges, negatives = torch.randperm(NODES)[:20], torch.randint(20, (2, 9)), torch.arange(5)
    window = GraphWindow(graphs, nodes, x[nodes].to(device), followed)
    loss = model.to(device).loss(window, edges.to(device), negatives.to(device))
    expected = plain.loss(whole, nodes, plain.weights(), edges, negatives, followed)
    (loss.cpu() + expected).backward()

    assert_close(loss.cpu(), expected)
    for place, layer in enumerate((model.gcn.first, model.gcn.second)):
        assert_close(layer.initial.grad.cpu(), plain.initial[place].grad)
        assert_close(layer.gates.weight.grad.T.cpu(), plain.gates[place].weight.grad)
    lstm = torch.cat([plain.lstm.weight_ih_l0.grad, plain.lstm.weight_hh_l0.grad], dim=1)
    assert_close(model.predictor.cell.weight.grad.T.cpu(), lstm)


@pytest.mark.parametrize("evolution", ["residual", "literal", None])
def test_weights_differ_from_step_to_step_only_if_they_evolve(evolution):
    for before, after in itertools.pairwise(EvolvingGCN(DIM, 8, evolution).weights(4)):
        assert [torch.equal(*pair) for pair in zip(before, after, strict=True)] == [
            not evolution
        ] * 2


@pytest.mark.parametrize("evolve", [True, False])
@pytest.mark.parametrize("predictor", ["lstm", "gru", None])
def test_every_parameter_gets_a_gradient(device, evolve, predictor):
    model = DEDGCN(DIM, 8, 3, evolve=evolve, predictor=predictor).double().to(device)
    x, graphs, _ = snapshots(4, device)
    model.loss(GraphWindow(graphs[-model.span :], torch.arange(NODES), x.to(device))).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


@pytest.mark.parametrize(
    ("ends", "weight", "nodes"),
    [([[0], [3]], None, None), ([[0], [1]], [-1.0], None), ([[0], [1]], None, [2, 1, 5])],
)
def test_a_bad_graph_is_refused(ends, weight, nodes):
    with pytest.raises(ValueError, match="must"):
        Graph(torch.ones(3, 2), ends, weight, nodes)


def test_an_absent_node_needs_features():
    with pytest.raises(ValueError, match="lacks node 9"):
        GraphWindow([Graph(torch.ones(3, 2), [[0], [1]])], [1, 9])


def test_it_works_compiled_in_inference_mode_and_under_autocast(device):
    model = DEDGCN(DIM, 8, 2).to(device)
    x = torch.randn(NODES, DIM, device=device)
    window = GraphWindow([Graph(x, torch.randint(NODES, (2, 40))) for _ in range(3)])

    def gradients(loss):
        return torch.autograd.grad(loss(window), list(model.parameters()))

    with torch.inference_mode():
        exact = model(window)[0]
    compiled = torch.compile(model.loss, fullgraph=True, backend="aot_eager")
    assert_close(gradients(compiled), gradients(model.loss))
    with torch.autocast(device.type, torch.bfloat16):
        assert_close(model(window)[0].float(), exact, atol=0.05, rtol=0)
        loss = model.loss(window)
    loss.backward()
