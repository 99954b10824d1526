"""One event at a time beside PyG's TGN, and `recommend` among a million nodes."""

import copy
from functools import cache

import numpy as np
import pytest

import dgnn_fast
from benchmarks.tgn import PygTgn
from dgnn_fast.data import generate
from dgnn_fast.data.stream import Stream

CALLS, WARM_UP = 2000, 200
CASES = {
    "UCI, default": ("UCI", {}),
    "UCI, paper": ("UCI", {"preset": "paper"}),
    "edge features, default": ("features", {"epochs": None}),
}


def measure(benchmark, group, system, call, arguments, warm_up=WARM_UP):
    """Times `call` on each tuple of `arguments` in turn."""
    benchmark.group, benchmark.extra_info["system"] = f"live: {group}", system
    rounds, remaining = len(arguments) - warm_up, iter(arguments)
    benchmark.pedantic(
        call, setup=lambda: (next(remaining), {}), rounds=rounds, warmup_rounds=warm_up
    )
    if benchmark.stats:
        p50, p99 = np.percentile(benchmark.stats.stats.data, [50, 99]) * 1e6
        benchmark.extra_info.update(p50_us=p50, p99_us=p99)


@cache
def events_of(name, folder):
    if name == "features":
        return generate.feature_stream()
    return dgnn_fast.read_events(folder / "CollegeMsg.txt")


@cache
def trained(case, folder):
    name, options = CASES[case]
    past = events_of(name, folder)[: -CALLS - WARM_UP]
    return dgnn_fast.fit(past, **{"epochs": 1, "device": "cpu", **options})


def ours(case, folder):
    """The model, and rows in the user's own ids and times, with raw features."""
    later = events_of(CASES[case][0], folder)[-CALLS - WARM_UP :]
    columns = [later.ids.names(later.src), later.ids.names(later.dst), later.times()]
    features = list(later.features.load()[0]) if later.features.names else [None] * len(later)
    rows = list(zip(*(column.tolist() for column in columns), features, strict=True))
    return copy.deepcopy(trained(case, folder)), rows


def peer(case, folder):
    """PyG's TGN after the same past, and rows that are tensors of node numbers already."""
    events = events_of(CASES[case][0], folder)
    features = np.asarray(events.features.load()[0], np.float32)
    model = PygTgn(Stream(events.src, events.dst, events.time, features), events.num_nodes).eval()
    columns = model.columns
    for batch in zip(*(column[: -CALLS - WARM_UP].split(200) for column in columns), strict=True):
        model.observe(*batch)
    singles = (column[-CALLS - WARM_UP :].split(1) for column in columns)
    return model, list(zip(*singles, strict=True))


SYSTEMS = {"dgnn_fast": ours, "PyG": peer}


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("work", ["score", "observe", "score and observe"])
def test_one_event(benchmark, data_dir, work, case, system):
    model, rows = SYSTEMS[system](case, data_dir)

    def score(src, dst, t, _):
        model.score(src, dst, t)

    def both(src, dst, t, features):
        model.score(src, dst, t)
        model.observe(src, dst, t, features)

    call = {"score": score, "observe": model.observe, "score and observe": both}[work]
    measure(benchmark, f"one {work}, {case}", system, call, rows)


@pytest.fixture(scope="module")
def million():
    events = generate.large_stream(2_000_000, 1_100_000)
    names, times = events.ids.names(), events.times()
    src, dst = names[events.src], names[events.dst]
    first = {"src": src[:20_000], "dst": dst[:20_000], "time": times[:20_000]}
    model = dgnn_fast.fit(first, epochs=1, device="cpu")
    model.observe(src[20_000:], dst[20_000:], times[20_000:])
    return model, [(source,) for source in src[-210:].tolist()]


@pytest.mark.parametrize("system", ["dgnn_fast", "ranking every node"])
def test_recommend(benchmark, million, system):
    model, sources = million
    exact = system != "dgnn_fast"
    benchmark.extra_info["nodes"] = len(model.nodes)

    def recommend(source):
        assert len(model.recommend(source, exact=exact)) == 10

    asked, warm_up = (sources[:3], 0) if exact else (sources, 10)
    measure(benchmark, "recommend, a million nodes", system, recommend, asked, warm_up)
