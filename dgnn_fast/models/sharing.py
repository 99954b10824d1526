"""DGNN-MN across processes: each encodes the nodes that it owns, and all get every result."""

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.models.embedding import EmbeddingModel, Encoded
from dgnn_fast.runtime import ranks


def forward_across_ranks(
    network: EmbeddingModel, src: Tensor, candidates: Tensor
) -> tuple[Tensor, Encoded]:
    """`network(src, candidates)` on every rank. The ranks' gradients add up to the whole."""
    ids = torch.cat((src, candidates.flatten()))
    nodes, rows, (mine, *counts) = _by_owner(ids, network.num_nodes)
    memory, own = network.encode_in_pieces(nodes[:mine])
    with torch.no_grad():
        sent = own, *memory[1:2]
        received = ranks.swap_rows(torch.cat(sent, 1), counts).chunk(len(sent), 1)
        if memory:
            hidden = torch.cat((memory[1], received[1]))
            cell = torch.empty_like(hidden)  # Only a node's owner reads its cell.
            cell[:mine] = memory[2]
            memory = nodes, hidden, cell
        embeddings, scorer = torch.cat((own, received[0])), network.scorer
        others = scorer.sides(embeddings[mine:])
    sides = torch.cat((scorer.sides(own), others))
    # Every rank finds the whole gradient of the last layer, so the first alone reports it.
    last = scorer.weight, scorer.bias
    weight, bias = (part.detach() for part in last) if ranks.rank() else last
    pairs = rows[: len(src)], rows[len(src) :].view(len(src), candidates[:1].numel())
    logits = ops.pair_logits(sides, *pairs, weight, bias).view(candidates.shape)
    return logits, Encoded(memory, embeddings, *pairs)


def _by_owner(ids: Tensor, bound: int) -> tuple[Tensor, Tensor, list[int]]:
    """As `ops.distinct`, with this rank's nodes first; and how many it owns, then each other."""
    nodes, rows = ops.distinct(ids, bound)
    owners = nodes % ranks.world_size()
    turns = (owners + 1) * (owners != ranks.rank())
    # On CUDA this also drops the repeats with which `nodes` is padded.
    keys, places = (turns * bound + nodes).unique(return_inverse=True)
    counts = (keys // bound).bincount(minlength=ranks.world_size() + 1).tolist()
    return keys % bound, places.index_select(0, rows), counts
