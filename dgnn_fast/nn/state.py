"""What every module with temporal state shares."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops._library import new_state
from dgnn_fast.ops.segment import put_rows


class Exact(torch.nn.Module):
    """A module whose `exact` buffers follow its device but never its dtype, as times must."""

    exact: tuple[str, ...] = ()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        kept = {name: getattr(self, name) for name in self.exact}
        super()._apply(fn, recurse)
        for name, before in kept.items():
            after = getattr(self, name)
            if after.dtype != before.dtype:
                setattr(self, name, before.to(after.device))
        return self


class NodeState(Exact):
    """A module with buffers that hold a row for each node."""

    def __init__(self, num_nodes: int, time_dtype: torch.dtype = torch.float64) -> None:
        super().__init__()
        if time_dtype not in (torch.float64, torch.int64):
            raise ValueError(f"time_dtype must be float64 or int64, not {time_dtype}")
        self.num_nodes = num_nodes
        self.time_dtype = time_dtype
        self._blanks: dict[str, float] = {}

    def add_rows(
        self, name: str, *shape: int, dtype: torch.dtype | None = None, blank: float = 0
    ) -> None:
        """Register a buffer with a row for each node, which is then reset, grown and saved.

        Args:
            name: The attribute that holds it.
            *shape: The shape of one row.
            dtype: By default torch's default.
            blank: The value that each row starts with.
        """
        self._blanks[name] = blank
        dtype = dtype or torch.get_default_dtype()
        self.register_buffer(name, new_state((self.num_nodes, *shape), blank, dtype))

    def rows(self) -> Iterator[Tensor]:
        """The buffers with a row for each node."""
        return (getattr(self, name) for name in self._blanks)

    def times(self, t: Tensor) -> Tensor:
        """Integer times as this module keeps them. The ops refuse every lossy dtype."""
        return t if t.is_floating_point() else t.to(self.time_dtype)

    def reset(self) -> None:
        """Forget every event."""
        for name, blank in self._blanks.items():
            getattr(self, name).fill_(blank)

    def forget(self, nodes: Tensor) -> None:
        """Return the state of some nodes to its starting values.

        Args:
            nodes: `[n]`.
        """
        for blank, rows in zip(self._blanks.values(), self.rows(), strict=True):
            put_rows(rows, nodes, rows.new_full((nodes.shape[0], *rows.shape[1:]), blank))

    def grow(self, num_nodes: int) -> None:
        """Make room for more nodes. This copies the state, so grow in large steps.

        Args:
            num_nodes: The new number of nodes. A smaller one changes nothing.
        """
        if num_nodes > self.num_nodes:
            self._resize(num_nodes)

    @torch.inference_mode(False)
    def _resize(self, num_nodes: int) -> None:
        for name, blank in self._blanks.items():
            old = getattr(self, name)
            new = new_state((num_nodes, *old.shape[1:]), blank, old.dtype, old.device)
            new[: len(old)] = old[:num_nodes]
            setattr(self, name, new)
        self.num_nodes = num_nodes

    def _save_to_state_dict(self, *arguments: Any) -> None:
        for device in {rows.device for rows in self.rows()}:
            ops.check_indices(device)
        super()._save_to_state_dict(*arguments)

    def _load_from_state_dict(
        self, state: dict[str, Tensor], prefix: str, options: Any, *rest: Any
    ) -> None:
        for name in self.exact:
            times = state.get(prefix + name)
            if type(times) is Tensor and not times.is_meta and times.isnan().any():
                raise RuntimeError(f"the state is damaged: {prefix}{name} holds NaN")
        name = next(iter(self._blanks), "")
        saved = state.get(prefix + name)
        fits = saved is not None and saved.shape[1:] == getattr(self, name).shape[1:]
        if saved is not None and fits and len(saved) != self.num_nodes:
            if options.get("assign_to_params_buffers"):  # The saved tensors will replace these.
                self.num_nodes = len(saved)
                for name, rows in zip(self._blanks, list(self.rows()), strict=True):
                    setattr(self, name, rows.new_empty(len(saved), *rows.shape[1:]))
            else:
                self._resize(len(saved))
        super()._load_from_state_dict(state, prefix, options, *rest)
