"""Events and queries as models take them: node numbers, offsets and encoded features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


class FeatureRows(Protocol):
    """Encoded edge features: an array, or a lazy view that encodes only the rows asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> FeatureRows: ...

    def __array__(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Stream:
    """Events in order of time: int64 node numbers, float64 times, float32 [n, dim] features."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    features: FeatureRows

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | np.ndarray) -> Stream:
        return Stream(self.src[rows], self.dst[rows], self.time[rows], self.features[rows])


@dataclass(frozen=True)
class Queries:
    """In order of time: a source [n] against its candidates `dst` [n, candidates]."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | np.ndarray) -> Queries:
        return Queries(self.src[rows], self.dst[rows], self.time[rows])
