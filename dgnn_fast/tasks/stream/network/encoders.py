"""Ways to spread `DGNNMN.encode`: over pieces, to bound memory, and over processes."""

import torch
from torch import Tensor

from dgnn_fast.models.dgnn_mn import DGNNMN
from dgnn_fast.nn.memory import Recalled
from dgnn_fast.tasks import distributed

PIECE = 4096


def _packed(memory: Recalled | None, embeddings: Tensor) -> Tensor:
    return embeddings if memory is None else torch.cat((embeddings, *memory[1:]), 1)


def _unpacked(network: DGNNMN, nodes: Tensor, packed: Tensor) -> tuple[Recalled | None, Tensor]:
    embeddings, *memory = packed.split(network.width, 1)
    return Recalled(nodes, *memory) if memory else None, embeddings


def encode_in_pieces(network: DGNNMN, nodes: Tensor) -> tuple[Recalled | None, Tensor]:
    """Encode any number of nodes with no gradient, holding little more than the result."""
    if nodes.shape[0] <= PIECE:
        return network.encode(nodes)
    pieces = [_packed(*network.encode(piece)) for piece in nodes.split(PIECE)]
    return _unpacked(network, nodes, torch.cat(pieces))


def encode_across_ranks(network: DGNNMN, nodes: Tensor) -> tuple[Recalled | None, Tensor]:
    """Each rank encodes a share of the nodes, and all ranks get every result.

    What follows is computed by all ranks alike, so each must take 1 / ranks of the loss. A rank's
    own rows get the whole loss's gradient, and the others none.
    """
    ranks, count = distributed.world_size(), nodes.shape[0]
    size = -(-count // ranks)
    padded = torch.cat((nodes, nodes[:1].expand(size * ranks - count)))
    start = distributed.rank() * size
    memory, own = network.encode(padded[start : start + size])
    with torch.no_grad():
        everyone = distributed.gather(_packed(memory, own))
    memory, embeddings = _unpacked(network, nodes, everyone[:count])
    if own.requires_grad:
        own.register_hook(lambda grad: grad * ranks)
        others = everyone[:, : network.width]
        embeddings = torch.cat((others[:start], own, others[start + size :]))[:count]
    return memory, embeddings
