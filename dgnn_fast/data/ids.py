"""The user's own node ids, and the dense numbers that models use in their place."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from dgnn_fast.data.values import clean_text, convert_id
from dgnn_fast.errors import InputError

Id = int | str
Side = Literal["src", "dst"]


def from_tensor(values: Any) -> Any:
    """A torch tensor on any device as an array; anything else as it is."""
    if not hasattr(values, "detach"):
        return values
    return (values.float() if "bfloat" in str(values.dtype) else values).numpy(force=True)


def as_list(values: Any) -> list[Any]:
    """A scalar or any one-dimensional sequence as a list."""
    if isinstance(values, (int, float, str, bytes)):
        return [values]
    values = from_tensor(values)
    if getattr(getattr(values, "dtype", None), "char", None) in ("e", "f"):
        return list(np.atleast_1d(values))  # tolist() would hide how few digits float32 has.
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        return [values]
    return list(values)


class NodeIds:
    """Converts between your ids and node numbers, which go from 0 in order of first appearance.

    Every method takes one id or a sequence, and raises before it changes anything.

    Args:
        bipartite: Whether source 7 and destination 7 are two nodes. A method's `side` then says
            which is meant; otherwise it makes no difference.
        text: For each side, whether its ids are strings.

    Examples:
        >>> ids = dgnn_fast.read_events({"src": [7, 8], "dst": [8, 9], "time": [5, 6]}).ids
        >>> ids.lookup([9, 42]).tolist(), ids.names([0, 1]).tolist()
        ([2, -1], [7, 8])
    """

    def __init__(self, bipartite: bool = False, text: tuple[bool, bool] = (False, False)) -> None:
        self.bipartite = bipartite
        self.text = text
        self._ids: list[Id] = []
        self._spaces = bytearray()
        self._numbers: tuple[dict[Id, int], dict[Id, int]] = ({}, {})

    def __len__(self) -> int:
        return len(self._ids)

    def convert(self, ids: Any, side: Side = "src") -> list[Id]:
        """The ids in the type that this side uses. An error names the row."""
        text = self.text[side == "dst"]
        converted = as_list(ids)
        for row, value in enumerate(converted):
            if text or type(value) is not int:
                try:
                    converted[row] = convert_id(value, text)
                except ValueError as error:
                    raise InputError(f"row {row}, {side}: {error}") from None
        return converted

    def lookup(self, ids: Any, side: Side = "src") -> np.ndarray:
        """Find the node numbers of ids.

        Args:
            ids: One id or a sequence.
            side: In a bipartite graph, `"src"` or `"dst"`.

        Returns:
            Node numbers `[n]`, with -1 for an id that is not known.
        """
        numbers = self._numbers[self._space(side)]
        return np.array([numbers.get(key, -1) for key in self.convert(ids, side)], dtype=np.int64)

    def add(self, ids: Any, side: Side = "src") -> np.ndarray:
        """Node numbers, giving the next free ones to new ids."""
        keys = self.convert(ids, side)
        return self.extend(keys, [self._space(side)] * len(keys))

    def add_pairs(self, src: Any, dst: Any) -> tuple[np.ndarray, np.ndarray]:
        """`add` for events: new ids are numbered event by event, the source first."""
        sources, destinations = self.convert(src, "src"), self.convert(dst, "dst")
        if len(sources) != len(destinations):
            raise InputError(f"src has {len(sources)} ids, but dst has {len(destinations)}")
        keys = [key for pair in zip(sources, destinations, strict=True) for key in pair]
        numbers = self.extend(keys, [0, self._space("dst")] * len(sources))
        return numbers[0::2].copy(), numbers[1::2].copy()

    def extend(self, keys: Iterable[Id], spaces: Iterable[int]) -> np.ndarray:
        """`add` for ids that are converted already. Space 1 is a bipartite graph's destinations."""
        if not self._ids and not self.bipartite:  # Quicker, for the ids of a whole file.
            known = self._numbers[0]
            numbers = [known.setdefault(key, len(known)) for key in keys]
            self._ids, self._spaces = list(known), bytearray(len(known))
            return np.array(numbers, dtype=np.int64)
        numbers = []
        for key, space in zip(keys, spaces, strict=True):
            number = self._numbers[space].setdefault(key, len(self._ids))
            if number == len(self._ids):
                self._ids.append(key)
                self._spaces.append(space)
            numbers.append(number)
        return np.array(numbers, dtype=np.int64)

    def truncate(self, count: int) -> None:
        """Undo additions: forget the nodes numbered `count` and up."""
        while len(self._ids) > count:
            del self._numbers[self._spaces.pop()][self._ids.pop()]

    def names(self, numbers: Any = None) -> np.ndarray:
        """Find the ids of node numbers.

        Args:
            numbers: By default all of them.

        Returns:
            The ids `[n]`, as int64 where they fit, and otherwise as objects.
        """
        keys = self._ids if numbers is None else [self._ids[n] for n in as_list(numbers)]
        fits = all(isinstance(key, int) and -(2**63) <= key < 2**63 for key in keys)
        return np.array(keys, dtype=np.int64 if fits else object)

    def is_destination(self) -> np.ndarray:
        """By node number: whether the node is on the destination side of a bipartite graph."""
        return np.array(self._spaces, dtype=bool)

    def copy(self) -> NodeIds:
        twin = NodeIds(self.bipartite, self.text)
        twin._ids, twin._spaces = self._ids.copy(), self._spaces.copy()
        twin._numbers = (self._numbers[0].copy(), self._numbers[1].copy())
        return twin

    def state_dict(self) -> dict[str, Any]:
        """Numeric arrays and JSON values only."""
        names = self.names()
        return {
            "bipartite": self.bipartite,
            "text": list(self.text),
            "ids": names.tolist() if names.dtype == object else names,
            "spaces": np.array(self._spaces, dtype=np.uint8),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> NodeIds:
        ids = cls(state["bipartite"], tuple(state["text"]))
        ids.extend(as_list(state["ids"]), as_list(state["spaces"]))
        for number, key in enumerate(ids._ids if any(ids.text) else ()):
            if isinstance(key, str) and not key.isascii():  # It may be saved with unseen marks.
                ids._numbers[ids._spaces[number]].setdefault(clean_text(key), number)
        return ids

    def _space(self, side: Side) -> int:
        return int(self.bipartite and side == "dst")
