"""What is measured of a snapshot. Each signal is held against its own past, and gives a reason."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from dgnn_fast.data.snapshots import Snapshot, pair_ends
from dgnn_fast.detection.baseline import History, expectations, spread, weeks_seen
from dgnn_fast.detection.ceilings import BURST, FEW, Ceilings
from dgnn_fast.detection.pairs import KnownPairs
from dgnn_fast.detection.season import Season
from dgnn_fast.detection.traffic import Traffic

NO_EVENTS = 0.1  # Stands for 0 under a logarithm.
NEGLIGIBLE_SHARE = 0.02  # Of a busy period's events.
SIMILAR_SIZE = 1.0  # A difference of log volumes.
PAIR_NOISE = 2.2  # The least spread of a mean over pairs is this over the root of their number.
UNFAMILIAR = 0.02  # Added under the logarithm of a pair's mean familiarity.
RIDGE = 1.0
USUAL_DAYS = 28
NODES_IN_A_REASON = 3


@dataclass(frozen=True)
class Limits:
    """An alarm lies so many `spreads` beyond every expectation, and at least `least_change`."""

    spreads: float
    least_change: float
    # A new level is usual after half of the first span, and the old one for half of the last.
    level_days: tuple[int, ...] = (5, USUAL_DAYS)


# All but the score are logarithms.
SIGNALS = {
    "volume": Limits(3.5, np.log(1.6)),
    "repeats": Limits(3.0, np.log(1.6)),
    "pairs": Limits(2.5, np.log(1.3)),
    "burst": Limits(2.0, BURST, level_days=(42,)),  # Each ceiling follows its node's level.
    "score": Limits(5.0, 0.02, level_days=(19,)),  # The model follows a new network by itself.
}


@dataclass(frozen=True)
class Reading:
    """One signal's measure of one period."""

    measured: dict[str, float] = field(default_factory=dict)  # For the history.
    excess: float = 0.0  # How far it lies beyond what was expected, on the side that is abnormal.
    tolerance: float = np.inf  # The excess at which it is an alarm.
    reason: str = ""  # With `{}` where the ids of `nodes` go.
    nodes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def severity(self) -> float:
        return float(max(self.excess, 0.0) / self.tolerance)

    def explained(self, reason: str, naming: str, nodes: np.ndarray, **noted: float) -> Reading:
        """With its reason, to which `naming` is added if there are nodes to name."""
        reason += f"; {naming} {{}}" if len(nodes) else ""
        measured = self.measured | noted
        return replace(self, measured=measured, reason=reason, nodes=nodes[:NODES_IN_A_REASON])


@dataclass(frozen=True)
class Past:
    """The history as the period at `row` sees it."""

    history: History
    season: Season
    row: int

    def __getitem__(self, name: str) -> np.ndarray:
        return self.history.before(self.row, name)

    @property
    def held_events(self) -> np.ndarray:
        return self["volume"] >= 0

    def latest(self, name: str) -> np.ndarray:
        """The known values of the last weeks' periods that held events."""
        values = self[name][self.held_events]
        return values[np.isfinite(values)][: self.season.periods_in(USUAL_DAYS)]

    def without_alarms(self, signal: str, values: np.ndarray) -> np.ndarray:
        return np.where(self[f"{signal} alarm"] == 1, np.nan, values)

    def expectations(self, signal: str, values: np.ndarray) -> np.ndarray:
        return expectations(values, self.season, self.held_events, SIGNALS[signal].level_days)

    def tolerance(self, signal: str, values: np.ndarray, events: float, noise: float) -> float:
        """For a period of about so many `events`, whose sample has a spread of at least `noise`."""
        similar = np.abs(self["volume"] - np.log(events)) < SIMILAR_SIZE
        usual = spread(self.without_alarms(signal, values), self.season, similar)
        return float(max(SIGNALS[signal].spreads * max(usual, noise), SIGNALS[signal].least_change))

    def read(
        self, signal: str, value: float, values: np.ndarray, side: int, events: int, noise: float
    ) -> Reading:
        """For a signal that is abnormal only above (`side` 1) or below (-1) what is expected."""
        if not len(expected := self.expectations(signal, values)):
            return Reading({signal: value})
        excess = float((side * (value - expected)).min())
        return Reading({signal: value}, excess, self.tolerance(signal, values, events, noise))


@dataclass(frozen=True)
class Volume:
    """A period's events, and how many it should hold: `low` to `high`, give or take `tolerance`."""

    events: int
    busiest_pair: int  # Its events are left to the burst signal, which knows that pair's habits.
    low: float = 0.0
    usual: float = 0.0
    high: float = 0.0
    negligible: float = 1.0  # Added under the logarithm: a few events more or less are no change.
    tolerance: float = np.inf

    @classmethod
    def of(cls, past: Past, events: int, snapshot: Snapshot) -> Volume:
        volumes, busiest_pair = past["volume"], int(snapshot.count.max(initial=0))
        if not past.held_events.any():
            return cls(events, busiest_pair)
        expected = np.exp(past.expectations("volume", volumes))
        low, usual, high = np.quantile(expected, (0, 0.5, 1)).tolist()
        if not weeks_seen(volumes, past.season):  # It may be the first weekend.
            low = min(low, float(np.exp(np.nanmin(volumes))))
        busy = float(np.exp(np.quantile(past.latest("volume"), 0.75)))
        negligible = max(NEGLIGIBLE_SHARE * busy, 1.0)
        softened = np.where(past.held_events, np.log(np.exp(volumes) + negligible), np.nan)
        poisson = np.sqrt(usual + 1) / (usual + 1 + negligible)
        tolerance = past.tolerance("volume", softened, usual, poisson)
        return cls(events, busiest_pair, low, usual, high, negligible, tolerance)

    def band(self, sensitivity: float) -> list[float] | None:
        """The counts between which this signal raises no alarm, once they are known."""
        with np.errstate(over="ignore"):
            factor = float(np.exp(self.tolerance / sensitivity))
        low = (self.low + self.negligible) / factor - self.negligible
        high = (self.high + self.negligible) * factor - self.negligible + self.busiest_pair
        return [max(low, 0.0), high] if np.isfinite(high) else None

    def read(self, vanished: np.ndarray, traffic: Traffic) -> Reading:
        counts = np.array([self.low, self.events, self.events - self.busiest_pair, self.high])
        low, events, spread_out, high = np.log(counts + self.negligible).tolist()
        measured = {"volume": float(np.log(max(self.events, NO_EVENTS)))}
        found = Reading(measured, max(low - events, spread_out - high), self.tolerance)
        usual = f", against a usual {float(f'{self.usual:.2g}'):,.0f}"
        if not self.events:
            return replace(found, reason=f"no events{usual}")
        if self.events < self.usual:
            return found.explained(
                f"only {_some(self.events, 'event')}{usual}", "absent now:", vanished
            )
        senders, sent = traffic.by_sender()
        busiest = senders[np.argsort(-sent[:, 0], kind="stable")]
        return found.explained(_some(self.events, "event") + usual, "most from", busiest)


def read_repeats(past: Past, events: int, traffic: Traffic, snapshot: Snapshot) -> Reading:
    """The geometric mean of the events of a pair, which a period that is logged twice doubles."""
    repeats, noise = float(np.log(traffic.events).mean()), PAIR_NOISE / len(traffic) ** 0.5
    found = past.read("repeats", repeats, past["repeats"], 1, events, noise)
    reason = f"repeated events: {np.exp(repeats):,.1f} for a typical pair"
    if len(earlier := past.latest("repeats")):
        reason += f", against a usual {np.exp(np.median(earlier)):,.1f}"
    return found.explained(
        reason, "most between", pair_ends(snapshot.keys[snapshot.count.argmax()])
    )


def read_pairs(past: Past, events: int, traffic: Traffic, known: KnownPairs) -> Reading:
    """How much more familiar the pairs are than random pairs of the same nodes would be."""
    if not len(known.keys):
        return Reading()
    familiarity, by_chance = known.familiarity(traffic)
    lift = max(float(np.log((familiarity + 1) / (by_chance + 1))), 0.0)
    found = past.read("pairs", lift, past["pairs"], -1, events, PAIR_NOISE / len(traffic) ** 0.5)
    met, per_pair = known.meetings_of(traffic) > 0, np.log(familiarity / len(traffic) + UNFAMILIAR)
    reason = f"unexpected pairs: {met.mean():.0%} had met before"
    if len(earlier := past.latest("familiarity")):
        reason += f", against a usual {np.median(past.latest('met')):.0%}"
        # The lift also falls when a hub is busy, so the pairs themselves must be less familiar too.
        fall = max(np.median(earlier) - per_pair, 0) / SIGNALS["pairs"].least_change
        if found.severity > fall:
            found = replace(found, excess=fall * found.tolerance)
    senders, strangers = np.unique(traffic.src[~met], return_counts=True)
    nodes = senders[np.argsort(-strangers, kind="stable")]
    return found.explained(
        reason, "most new partners for", nodes, met=met.mean(), familiarity=per_pair
    )


def read_burst(past: Past, events: int, traffic: Traffic, ceilings: Ceilings) -> Reading:
    """The largest ratio of a sender's events, or partners, to its own ceiling."""
    if not ceilings.periods:
        return Reading()
    senders, sent = traffic.by_sender()
    usual = ceilings.usual(senders)
    ratios = np.log((sent + FEW) / (usual + FEW))
    top, kind = np.unravel_index(ratios.argmax(), ratios.shape)
    earlier = past.without_alarms("burst", past["burst"])
    found = past.read("burst", float(ratios.max()), earlier, 1, events, 0.0)
    ceiling = _some(max(round(float(usual[top, kind])), 1), ("event", "partner")[kind])
    ceiling += "" if senders[top] in ceilings.nodes else " for a new node"
    reason = (
        f"a burst from {{}}: {_some(sent[top, 0], 'event')} with {_some(sent[top, 1], 'partner')}, "
        f"against a usual peak of {ceiling}"
    )
    return replace(found, reason=reason, nodes=senders[[top]])


def read_score(
    past: Past, events: int, score: float, pairs: tuple[int, int], changed: np.ndarray
) -> Reading:
    """The model's score, corrected for the number of `pairs` in this snapshot and in the last."""
    size, sizes = np.log(pairs), np.column_stack([past["size"], past["last_size"]])
    scores = past["score"]
    normal = np.isfinite(past.without_alarms("score", scores) + sizes.sum(axis=1))
    slopes, smallness = np.zeros(2), 1.0
    if normal.any():
        centred = sizes[normal] - sizes[normal].mean(axis=0)
        slopes = np.linalg.solve(
            centred.T @ centred + RIDGE * np.eye(2), centred.T @ scores[normal]
        )
        smallness = max(np.exp(np.median(sizes[normal, 0])) / pairs[0], 1.0)
    at_this_size = scores + np.nan_to_num(size - sizes) @ slopes
    one_pair = 1 / pairs[0] / SIGNALS["score"].spreads
    found = past.read("score", score, at_this_size, -1, events, one_pair)
    # The mean over a snapshot that is smaller than usual is noisier than usual.
    found = replace(found, tolerance=found.tolerance * smallness**0.5)
    reason = "the pattern of links changed more than usual"
    return found.explained(reason, "most around", changed, size=size[0], last_size=size[1])


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"
