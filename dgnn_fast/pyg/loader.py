"""TGN's temporal neighbourhoods."""

from typing import Any, Self

import torch
from torch import Tensor

from dgnn_fast.nn import RecentNeighbors


class LastNeighborLoader:
    """Keeps the latest events of each node, and gives the subgraph around a batch.

    Events are numbered from 0 as they are inserted. As in PyG it is no `torch.nn.Module`, so
    holding one adds no key to a model's `state_dict`.

    Args:
        num_nodes: The number of nodes.
        size: How many events each node keeps.
        device: Where the state lies.

    Examples:
        >>> loader = dgnn_fast.pyg.LastNeighborLoader(num_nodes=50, size=10)
        >>> loader.insert(torch.tensor([3]), torch.tensor([7]))
        >>> [part.tolist() for part in loader(torch.tensor([3]))]
        [[3, 7], [[1], [0]], [0]]
    """

    def __init__(self, num_nodes: int, size: int, device: torch.device | str | None = None) -> None:
        self.size = size
        self.cur_e_id = 0
        # The ring's times hold the event numbers.
        self._ring = RecentNeighbors(num_nodes, size, torch.int64).to(device)

    def __call__(self, n_id: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Gather the latest events of some nodes.

        Args:
            n_id: The nodes, `[n]`.

        Returns:
            Those nodes and their neighbours, sorted; the edges `[2, e]` from neighbour to node, as
                places in that list; and the edges' event numbers `[e]`.
        """
        neighbors, e_id = self._ring.read(n_id)
        centres, places = (neighbors >= 0).nonzero(as_tuple=True)
        entries = centres * self.size + places
        found, rows = torch.cat((n_id, neighbors.take(entries))).unique(return_inverse=True)
        return found, torch.stack((rows[len(n_id) :], rows.take(centres))), e_id.take(entries)

    def insert(self, src: Tensor, dst: Tensor) -> None:
        """Take in a batch of events, and give them the next event numbers.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
        """
        e_id = torch.arange(self.cur_e_id, self.cur_e_id + src.numel(), device=src.device)
        self._ring.push(src, dst, e_id)
        self.cur_e_id += src.numel()

    def reset_state(self) -> None:
        """Forget every event, and number the next from 0."""
        self._ring.reset()
        self.cur_e_id = 0

    @property
    def neighbors(self) -> Tensor:
        """A copy of PyG's table [num_nodes, size]: newest first, -1 where there is none."""
        return self._tables()[0]

    @property
    def e_id(self) -> Tensor:
        """The event numbers that go with `neighbors`."""
        neighbors, e_id = self._tables()
        return e_id.masked_fill_(neighbors < 0, -1)

    def to(self, device: torch.device | str) -> Self:
        """Move the state.

        Args:
            device: Where to.

        Returns:
            This loader.
        """
        self._ring.to(device)
        return self

    def state_dict(self) -> dict[str, Any]:
        """Give the state, to save it.

        Returns:
            The tensors by name.
        """
        return {**self._ring.state_dict(), "cur_e_id": torch.tensor(self.cur_e_id)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a saved state.

        Args:
            state: From `state_dict`.
        """
        self._ring.load_state_dict({key: rows for key, rows in state.items() if key != "cur_e_id"})
        self.cur_e_id = int(state["cur_e_id"])

    def _tables(self) -> tuple[Tensor, Tensor]:
        return self._ring.read(torch.arange(self._ring.num_nodes, device=self._ring.count.device))
