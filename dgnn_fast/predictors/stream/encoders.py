"""Ways to spread `DGNNMN.encode_distinct`: over pieces, to bound memory, and over processes."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.models.dgnn_mn import DGNNMN, Encoded, Encoder
from dgnn_fast.nn.memory import Recalled
from dgnn_fast.runtime import ranks

PIECE = 4096


def inference_encoder(network: DGNNMN) -> Encoder:
    """For any number of nodes, with no gradient."""
    if network.share.parts > 1:
        return _AcrossRanks(network, partial(_encode_in_pieces, network))
    return partial(_encode_distinct, network)  # A closure would not follow a deep copy.


def forward_across_ranks(
    network: DGNNMN, src: Tensor, candidates: Tensor
) -> tuple[Tensor, Encoded]:
    """`network(src, candidates)` on every rank. The ranks' gradients add up to the whole."""
    encoder, scorer = _AcrossRanks(network, network.encode), network.scorer
    _, embeddings, *rows = encoded = network.encode_pairs(src, candidates, encoder)
    with torch.no_grad():
        others = scorer.sides(embeddings[len(encoder.own) :])
    sides = torch.cat((scorer.sides(encoder.own), others))
    # Every rank finds the whole gradient of the last layer, so the first alone reports it.
    last = scorer.weight, scorer.bias
    weight, bias = (part.detach() for part in last) if network.share.part else last
    return ops.pair_logits(sides, rows[0], rows[1], weight, bias).view(candidates.shape), encoded


def _encode_distinct(network: DGNNMN, ids: Tensor) -> tuple[Recalled | None, Tensor, Tensor]:
    nodes, rows = ops.distinct(ids, network.num_nodes)
    return *_encode_in_pieces(network, nodes), rows


def _encode_in_pieces(network: DGNNMN, nodes: Tensor) -> tuple[Recalled | None, Tensor]:
    if nodes.shape[0] <= PIECE:
        return network.encode(nodes)
    memories, embeddings = zip(*map(network.encode, nodes.split(PIECE)), strict=True)
    memory = memories[0] and Recalled(*map(torch.cat, zip(*memories, strict=True)))
    return memory, torch.cat(embeddings)


class _AcrossRanks:
    """Each rank encodes the nodes that it owns, and all ranks get every result, with no gradient.

    A rank's own nodes take the first rows. `own` keeps their embeddings with their gradient.
    """

    def __init__(
        self, network: DGNNMN, encode: Callable[[Tensor], tuple[Recalled | None, Tensor]]
    ) -> None:
        self._network, self._encode = network, encode

    def __call__(self, ids: Tensor) -> tuple[Recalled | None, Tensor, Tensor]:
        nodes, rows, (mine, *counts) = self._by_owner(ids)
        memory, self.own = self._encode(nodes[:mine])
        with torch.no_grad():
            sent = (self.own,) if memory is None else (self.own, memory.hidden)
            received = ranks.swap_rows(torch.cat(sent, 1), counts).chunk(len(sent), 1)
            embeddings, *hidden = map(torch.cat, zip(sent, received, strict=True))
            if memory is None:
                return None, embeddings, rows
            cell = torch.empty_like(hidden[0])  # Only a node's owner reads its cell.
            cell[:mine] = memory.cell
            return Recalled(nodes, hidden[0], cell), embeddings, rows

    def _by_owner(self, ids: Tensor) -> tuple[Tensor, Tensor, list[int]]:
        """As `ops.distinct`; and how many nodes this rank owns, then each rank but this one."""
        (rank, ranks), bound = self._network.share, self._network.num_nodes
        nodes, rows = ops.distinct(ids, bound)
        owners = nodes % ranks
        turns = (owners + 1) * (owners != rank)
        # On CUDA this also drops the repeats with which `nodes` is padded.
        keys, places = (turns * bound + nodes).unique(return_inverse=True)
        counts = (keys // bound).bincount(minlength=ranks + 1).tolist()
        return keys % bound, places.index_select(0, rows), counts
