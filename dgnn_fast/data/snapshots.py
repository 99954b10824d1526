"""Events cut into snapshots: by a fixed width of time, or one for each file of a folder."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from dgnn_fast.data.clock import NANOSECONDS, Clock, zone_named
from dgnn_fast.data.events import Events
from dgnn_fast.errors import InputError

MAX_SNAPSHOTS = 20_000
FORWARD, BACKWARD = 1, 2
_ROUND_WIDTHS = ("1s", "10s", "1m", "10m", "1h", "2h", "6h", "12h", "1d", "2d", "1w", "4w", "52w")


def pair_keys(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """One number for a pair of nodes, whichever comes first."""
    return (np.minimum(src, dst) << 32) | np.maximum(src, dst)


def pair_ends(keys: np.ndarray) -> np.ndarray:
    """[2, n]: the lower and the higher node of each pair."""
    return np.stack([keys >> 32, keys & 0xFFFFFFFF])


def locate(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each of `wanted` in the sorted array `known`, or -1."""
    if not len(known):
        return np.full(np.shape(wanted), -1)
    places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    return np.where(known[places] == wanted, places, -1)


@dataclass(frozen=True)
class Edges:
    """The columns of events that make snapshots."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, events: Events) -> Edges:
        ones = np.broadcast_to(1.0, len(events))
        weight = ones if events.weight is None else np.nan_to_num(events.weight, nan=1.0)
        return cls(events.src, events.dst, events.time, weight)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | np.ndarray) -> Edges:
        return Edges(*(column[rows] for column in vars(self).values()))

    def after(self, earlier: Edges) -> Edges:
        """`earlier`, then these."""
        if not len(earlier):
            return self
        return Edges(*map(np.append, vars(earlier).values(), vars(self).values()))

    def state_dict(self) -> dict[str, np.ndarray]:
        return {name: column.copy() for name, column in vars(self).items()}


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The distinct pairs that met in one period. Its size follows them, never all the nodes."""

    keys: np.ndarray  # Sorted; see `pair_keys`.
    count: np.ndarray  # Events of each pair.
    weight: np.ndarray  # Their summed weight; a negative one counts as 0.
    direction: np.ndarray  # FORWARD if the lower node sent, plus BACKWARD if the higher did.
    silence: np.ndarray  # The share of the period left after the pair's last event.

    @classmethod
    def of(cls, edges: Edges, start: float = 0.0, width: float | None = None) -> Snapshot:
        keys = pair_keys(edges.src, edges.dst)
        order = np.argsort(keys)
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        direction = np.where(edges.src <= edges.dst, FORWARD, BACKWARD).astype(np.uint8)
        last = np.maximum.reduceat(edges.time[order], firsts)
        silence = (1 - (last - start) / width).clip(0, 1) if width else np.zeros(len(firsts))
        return cls(
            keys[order[firsts]],
            np.diff(firsts, append=len(keys)).astype(np.float32),
            np.add.reduceat(edges.weight[order].clip(0, 1e25), firsts).astype(np.float32),
            np.bitwise_or.reduceat(direction[order], firsts),
            silence.astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def _numbered(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, places = np.unique(pair_ends(self.keys).ravel(), return_inverse=True)
        return nodes, places.astype(np.int32).reshape(2, -1)

    @property
    def nodes(self) -> np.ndarray:
        """The active nodes, sorted."""
        return self._numbered[0]

    @property
    def ends(self) -> np.ndarray:
        """[2, pairs]: each pair's lower and higher node, as places in `nodes`."""
        return self._numbered[1]

    @property
    def sent(self) -> np.ndarray:
        """[2, pairs]: whether that end sent to the other."""
        return (self.direction & np.array([[FORWARD], [BACKWARD]])) > 0

    def degrees(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """Each active node's partners, or those in the mask `chosen`, shaped as `ends`."""
        ends = self.ends.ravel() if chosen is None else self.ends[chosen]
        return np.bincount(ends, minlength=len(self.nodes))

    def state_dict(self) -> dict[str, np.ndarray]:
        return {item.name: getattr(self, item.name) for item in fields(self)}


def distinct_pairs(snapshots: list[Snapshot]) -> np.ndarray:
    """The sorted keys of every pair in any of these."""
    keys = np.sort(np.concatenate([snapshot.keys for snapshot in snapshots]))
    return keys[np.diff(keys, prepend=-1) > 0]


@dataclass(frozen=True)
class Timeline:
    """Periods of `width` from the offset `origin`. With no width, each file is a snapshot."""

    origin: float = 0.0
    width: float | None = None

    @classmethod
    def choose(cls, events: Events, every: Any, least: int) -> Timeline:
        """The timeline for `--every`, if it gives at least `least` snapshots that hold events.

        A duration keeps to the clock, so that `1d` runs from midnight to midnight. A plain number
        starts at the first event.
        """
        if not len(events):
            raise InputError("the data holds no events")
        advice = _suggestion(events, least)
        if every is None and events.snapshot_times is None:
            raise InputError(f"snapshots need a width; {advice}")
        timeline = cls()
        if every is not None:
            width, first = events.clock.duration(every), float(events.time[0])
            if width <= 0:
                raise InputError(f"--every must be above 0; {advice}")
            if (periods := (events.time[-1] - first) // width + 1) > MAX_SNAPSHOTS:
                raise InputError(
                    f"--every {every} gives {periods:,.0f} snapshots, and the limit is "
                    f"{MAX_SNAPSHOTS:,}; check that the times do run from "
                    f"{events.clock.format(first)} to {events.clock.format(events.time[-1])}, "
                    f"or {advice}"
                )
            plain = isinstance(every, (int, float)) or str(every).replace(".", "").isdigit()
            timeline = cls(first if plain else _aligned(first, width, events.clock), width)
        if (found := len(timeline.cut(events.time, events.snapshot_times)[0])) < least:
            raise InputError(
                f"only {found} snapshots hold events, and the window needs {least}; {advice}, "
                "or a smaller --window"
            )
        return timeline

    def period(self, time: np.ndarray) -> np.ndarray:
        """The number of the period that holds each time."""
        # The nudge keeps a time such as 0.3 out of the period before, at a width of 0.1.
        return np.floor((time - self.origin) / (self.width or 1.0) + 1e-10)

    def start_of(self, time: np.ndarray, file_times: np.ndarray | None = None) -> np.ndarray:
        """When the snapshot of each time starts. Outside a folder, each time is its own file."""
        if self.width:
            return self.origin + self.period(time) * self.width
        if file_times is None or not len(file_times):
            return time
        files = np.searchsorted(file_times, time, side="right") - 1
        return np.where(files < 0, time, file_times[files])

    def cut(
        self, time: np.ndarray, file_times: np.ndarray | None = None
    ) -> tuple[np.ndarray, list[slice]]:
        """The start and the rows of each snapshot that holds events."""
        starts = self.start_of(time, file_times)
        firsts = np.flatnonzero(np.diff(starts, prepend=-np.inf))
        bounds = [*firsts.tolist(), len(time)]
        return starts[firsts], list(map(slice, bounds[:-1], bounds[1:]))


def utc_offset(clock: Clock, offset: float) -> float:
    """The seconds by which the local clock is ahead of UTC at this time."""
    if not clock.dates:
        return 0.0
    moment = datetime.fromtimestamp(clock.origin + offset, zone_named(clock.timezone or "UTC"))
    return shift.total_seconds() if (shift := moment.utcoffset()) else 0.0


def _aligned(first: float, width: float, clock: Clock) -> float:
    """The last multiple of `width` on the local clock, or the last midnight if it is longer."""
    day = NANOSECONDS["d"] // NANOSECONDS[clock.unit or "s"]
    return first - (clock.origin % day + utc_offset(clock, 0) + first) % day % width


def _suggestion(events: Events, least: int) -> str:
    """A width that gives up to a hundred snapshots, with some events in each."""
    span = float(events.time[-1] - events.time[0])
    gaps = np.diff(events.time)
    gaps = gaps[gaps > 0]
    if len(gaps) + 1 < least:
        return f"the data has {len(gaps) + 1} distinct times, so check --time"
    wanted = max(span / np.clip(len(events) / 100, 3 * least, 100), gaps.min())
    text = np.format_float_positional(wanted, precision=2, fractional=False, trim="-")
    if events.clock.dates or events.clock.unit or 1e8 < events.clock.origin < 1e11:
        fitting = [name for name in _ROUND_WIDTHS if events.clock.duration(name) <= wanted]
        text = fitting[-1] if fitting else text
    return f"try --every {text} (about {span // events.clock.duration(text) + 1:,.0f} snapshots)"
