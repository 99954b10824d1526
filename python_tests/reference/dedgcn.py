"""DEDGCN in careful plain PyTorch: the tests' oracle and the benchmarks' baseline."""

import warnings

import torch
from torch import nn
from torch.nn import functional as F


def normalized_adjacency(num_nodes, ends, weight):
    """D^-½ (A + I) D^-½ over all nodes, in CSR form."""
    apart, own = ends[0] != ends[1], torch.arange(num_nodes).expand(2, -1)
    index = torch.cat([ends, ends.flip(0)[:, apart], own], dim=1)
    values = torch.cat([weight, weight[apart], weight.new_ones(num_nodes)])
    scale = weight.new_zeros(num_nodes).index_add_(0, index[0], values).rsqrt()
    values = values * scale[index[0]] * scale[index[1]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.sparse_coo_tensor(index, values, (num_nodes, num_nodes)).to_sparse_csr()


class SymmetricProduct(torch.autograd.Function):
    """torch's own gradient would transpose the matrix on every call."""

    @staticmethod
    def forward(ctx, matrix, dense):
        ctx.matrix = matrix
        return matrix @ dense

    @staticmethod
    def backward(ctx, grad):
        return None, ctx.matrix @ grad


def contrast(z, edges, negatives):
    anchors = z[edges[0]]
    logits = torch.cat([(anchors * z[edges[1]]).sum(1, keepdim=True), anchors @ z[negatives].T], 1)
    return F.cross_entropy(logits / 0.2, edges.new_zeros(edges.shape[1]))


class PlainDEDGCN(nn.Module):
    """Starts from the weights of a `dgnn_fast.models.DEDGCN`."""

    def __init__(self, model, literal=False):
        super().__init__()
        self.literal, self.window = literal, model.window
        layers = model.gcn.first, model.gcn.second
        width = layers[1].initial.shape[0]
        self.initial = nn.ParameterList(layer.initial.detach().clone() for layer in layers)
        self.gates = nn.ModuleList(nn.Linear(width, 4 * width) for _ in layers)
        self.lstm = nn.LSTM(width, width)
        self.to(self.initial[0].dtype)
        for gates, layer in zip(self.gates, layers, strict=True):
            gates.load_state_dict({"weight": layer.gates.weight.T, "bias": layer.gates.bias})
        cell = model.predictor.cell
        values = *cell.weight.T.chunk(2, dim=1), cell.bias, torch.zeros_like(cell.bias)
        self.lstm.load_state_dict(dict(zip(self.lstm.state_dict(), values, strict=True)))

    def weights(self):
        layers = []
        for weight, gates in zip(self.initial, self.gates, strict=True):
            steps, cell = [weight], 0
            for _ in range(self.window):
                write, forget, candidate, read = gates(steps[-1]).chunk(4, dim=1)
                cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
                output = read.sigmoid() * cell.tanh()
                steps.append(output if self.literal else steps[-1] + 0.1 * output)
            layers.append(steps)
        return list(zip(*layers, strict=True))

    def loss(self, graphs, nodes, weights, edges=None, negatives=None, followed=None):
        """`graphs` are pairs (Â, Â X). The LSTM runs on the first `followed` of `nodes`."""
        outputs = []
        for (adjacency, aggregated), (first, second) in zip(graphs, weights, strict=True):
            output = SymmetricProduct.apply(adjacency, (aggregated @ first).relu_()) @ second
            output = output.relu() if self.literal else output
            outputs.append(output)
        before, z = (F.normalize(output.index_select(0, nodes)) for output in outputs[-2:])
        earlier = torch.stack([output.index_select(0, nodes[:followed]) for output in outputs[:-1]])
        earlier = F.normalize(earlier, dim=2)
        predicted = self.lstm(earlier)[1][0][0]
        predicted = F.normalize(predicted if self.literal else predicted + earlier.mean(0))
        loss = 2 - (z * before).sum(1).mean() - (z[:followed] * predicted).sum(1).mean()
        loss = loss + 0.01 * torch.cat(weights[-1]).square().mean()
        return loss if edges is None else loss + contrast(z, edges, negatives)
