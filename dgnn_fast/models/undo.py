"""Copies of what a step is about to change, so that it can be taken back."""

from torch import Tensor


class Undo:
    def __init__(self) -> None:
        self._kept: list[tuple[Tensor, Tensor | None, Tensor]] = []

    def keep(self, rows: Tensor | None, *tensors: Tensor) -> None:
        """Call this before these rows of the tensors change; None stands for all."""
        for tensor in tensors:
            before = tensor.clone() if rows is None else tensor.index_select(0, rows)
            self._kept.append((tensor, rows, before))

    def restore(self) -> None:
        for tensor, rows, before in reversed(self._kept):
            tensor.copy_(before) if rows is None else tensor.index_copy_(0, rows, before)
