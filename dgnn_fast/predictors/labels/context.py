"""An event against its surroundings: its ends' usual features, the calendar, the stream's pause."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import numpy as np

from dgnn_fast.data import Clock, FeatureEncoder
from dgnn_fast.data.clock import NANOSECONDS, SECOND, unix_unit, zone_named
from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.labels.tables import (
    FOLDED_AT_ONCE,
    Backlog,
    DecayedSums,
    Matches,
    role_rows,
)

PAUSE = "pause"  # The time since the newest event that a query sees. No classifier reads it.
_HOUR, _DAY = 3600, 86400
_LATEST_DATE = 2e11  # In Unix seconds; datetime ends in the year 9999.
# In deviations over all events. A node with few events is taken to vary by half of that, or by half
# its usual value if that is less.
_PRIOR_SPREAD, _LEAST_SIZE = 0.5, 0.01


class Context:
    """Keeps each node's count, sum and sum of squares of the `watched` encoded features."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.clock, self.undirected = Clock.from_state_dict(state["clock"]), state["undirected"]
        self.watched: np.ndarray = state["watched"]
        self.decoding: np.ndarray = state["decoding"]
        self.moments = DecayedSums(**state["moments"])
        self.waiting = Backlog(*state["waiting"])  # src, dst, time and the watched features.
        self.newest_folded: float = state["newest_folded"]
        self.clock_shift: float = state["clock_shift"]  # The model's time less the clock's.

    @classmethod
    def empty(
        cls,
        clock: Clock,
        undirected: bool,
        encoder: FeatureEncoder,
        watched: np.ndarray,
        time_scales: list[float],
    ) -> Context:
        nodes = np.empty(0, np.int64)
        return cls(
            {"clock": clock.state_dict(), "undirected": undirected, "watched": watched}
            | {"decoding": _decoding(encoder)[:, watched]}
            | {"moments": vars(DecayedSums.empty(time_scales, 1 + 2 * len(watched)))}
            | {"waiting": [nodes, nodes, np.empty(0), np.empty((0, len(watched)))]}
            | {"newest_folded": -np.inf, "clock_shift": 0.0}
        )

    def state_dict(self) -> dict[str, Any]:
        parts = {"moments": dict(vars(self.moments)), "waiting": self.waiting.columns()}
        return {**vars(self), "clock": self.clock.state_dict(), **parts}

    def reset(self) -> None:
        self.moments.reset()
        self.waiting.drop(len(self.waiting))
        self.newest_folded, self.clock_shift = -np.inf, 0.0

    def grow(self, num_nodes: int) -> None:
        self.moments.grow(2 * num_nodes * bool(len(self.watched)))

    def add(self, events: Stream, now: float) -> None:
        """No later query is before `now`."""
        self.waiting.append(events.src, events.dst, events.time, self._values(events))
        if (due := int(self.waiting.columns()[2].searchsorted(now))) >= FOLDED_AT_ONCE:
            src, dst, time, values = self.waiting.columns(0, due)
            if len(self.watched):
                moments = _moments(values).repeat(2, axis=0)
                self.moments.add(self._rows(src, dst).ravel(), time.repeat(2), moments)
            self.newest_folded = float(time[-1])
            self.waiting.drop(due)

    def inputs(self, asked: Stream, until: np.ndarray) -> dict[str, np.ndarray]:
        """From the events before `until`. Changes nothing. `names.py` describes the columns."""
        visible = self.waiting.columns()[2].searchsorted(until)
        src, dst, time, values = self.waiting.columns(0, visible.max(initial=0))
        parts = {PAUSE: (until - np.concatenate(([self.newest_folded], time))[visible])[:, None]}
        if unit := self.clock.unit if self.clock.dates else unix_unit(self.clock.origin):
            ticks = asked.time - self.clock_shift + self.clock.origin
            parts["calendar"] = self._calendar(ticks * (NANOSECONDS[unit] / SECOND))
        if not len(self.watched):
            return parts

        rows = self._rows(asked.src, asked.dst)
        if matches := Matches(self._rows(src, dst).ravel(), rows, 2 * visible):
            entries = matches.entries // 2
            sums, _ = self.moments.read_with(
                rows, matches, time[entries], _moments(values[entries])
            )
        else:
            sums, _ = self.moments.read(rows)
        # Each mean is as of the node's newest event, so it does not fade.
        counts, width = sums[..., :1], len(self.watched)
        means = sums[..., 1:] / np.maximum(counts, 1)
        usual, count = means[:, :, :1, :width], counts[:, :, :1]
        scatter = (means[:, :, :1, width:] - usual**2) * count
        size, value = np.abs(usual) + _LEAST_SIZE, self._values(asked)[:, None, None]
        spread = np.sqrt((scatter + (_PRIOR_SPREAD * np.minimum(size, 1)) ** 2) / (count + 1))
        lately = (means[:, :, 1:, :width] - usual) / spread
        ratio = value / np.where(count > 0, size, np.inf)
        columns = np.concatenate((usual, ratio, (value - usual) / spread, lately), axis=2)
        return parts | {"usual features": np.arcsinh(columns).reshape(len(asked), -1)}

    def _values(self, events: Stream) -> np.ndarray:
        """The watched features with their own zero and tails, so that ratios mean something."""
        scale, mean, stretch, median = self.decoding
        values = np.asarray(events.features)[:, self.watched] * scale + mean
        return np.where(stretch, np.sinh(values * (stretch != 0)), values) + median

    def _rows(self, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        return role_rows(src, dst) & ~int(self.undirected)

    def _calendar(self, seconds: np.ndarray) -> np.ndarray:
        """The local hour, and the weekday with 0 for Monday."""
        if self.clock.timezone not in (None, "UTC"):
            zone = zone_named(self.clock.timezone)
            hours, places = np.unique(seconds.clip(0, _LATEST_DATE) // _HOUR, return_inverse=True)
            shifts: list[Any] = [datetime.fromtimestamp(h * _HOUR, zone).utcoffset() for h in hours]
            seconds = seconds + np.array([shift.total_seconds() for shift in shifts])[places]
        return np.array((seconds % _DAY // _HOUR, (seconds // _DAY + 3) % 7)).T


def _decoding(encoder: FeatureEncoder) -> np.ndarray:
    """For each encoded column: a scale, a mean, whether sinh follows, and an offset."""
    scale, mean, stretch, median = decoding = np.zeros((4, encoder.dim))
    numeric, heavy = slice(len(encoder.kept)), encoder.heavy
    scale[:], mean[numeric] = 1, encoder.mean / encoder.deviation
    scale[heavy], mean[heavy] = encoder.deviation[heavy], encoder.mean[heavy]
    stretch[heavy], median[heavy] = 1, encoder.median / encoder.spread
    return decoding


def _moments(values: np.ndarray) -> np.ndarray:
    return np.concatenate((np.ones((len(values), 1)), values, values**2), axis=1)
