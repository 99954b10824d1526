import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.nn import PairHistory
from dgnn_fast.ops import pair_history as ops
from python_tests.reference import pair_history as reference

SCALES = [1.0, 3.0, 10.0, 100.0]
NODES = 5


def columns(events):
    table = torch.tensor(events, dtype=torch.float64).view(-1, 3)
    return table[:, 0].long(), table[:, 1].long(), table[:, 2]


def random_events(count, nodes, times):
    src, dst = torch.randint(nodes, (2, count))
    return src, dst, torch.randint(times, (count,)).sort().values.double()


def all_pairs(history, time, nodes=NODES):
    """Features [src, dst, dim]."""
    src = torch.arange(nodes)
    return history(src, src.expand(nodes, -1), torch.full((nodes,), time, dtype=torch.float64))


def raw(history, name, time):
    return all_pairs(history, time)[..., history.feature_names.index(name)].expm1().round()


def filled(events, **options):
    history = PairHistory(NODES, time_scales=SCALES, **options)
    history.update(*columns(events))
    return history


def assert_matches_reference(events, queries, found):
    for query, row in zip(queries, found, strict=True):
        expected = reference.features(events, *query, SCALES)
        for name, value in zip(PairHistory.feature_names, row.expm1().tolist(), strict=True):
            assert value == pytest.approx(expected[name], rel=1e-4, abs=1e-5), (name, query)


node = st.integers(0, NODES - 1)
streams = st.lists(st.tuples(node, node, st.integers(0, 6)), min_size=1, max_size=40).map(
    lambda events: sorted(events, key=lambda event: event[2])
)


@given(streams, streams)
def test_features_match_their_definitions(events, queries):
    history = PairHistory(NODES, time_scales=SCALES)
    assert_matches_reference(events, queries, history.advance(columns(events), columns(queries)))


def test_features_match_when_the_rings_overflow():
    events = random_events(1500, 45, 300)
    queries = [(src, 7 * src % 45, 300.5) for src in range(6)]
    history = PairHistory(45, time_scales=SCALES)
    history.update(*events)
    listed = list(zip(*(part.tolist() for part in events), strict=True))
    assert_matches_reference(listed, queries, history(*columns(queries)))


@given(streams, st.integers(1, 7), st.sampled_from([1, 3, 100]), st.booleans())
def test_cuts_saves_and_queries_change_nothing(events, step, max_pairs, undirected):
    options = {"max_pairs": max_pairs, "undirected": undirected}
    history = filled([], **options)
    for start in range(0, len(events), step):
        history.update(*columns(events[start : start + step]))
        seen = events[: start + step]
        newest = seen[-1][2]
        before = filled([event for event in seen if event[2] < newest], **options)
        later = all_pairs(filled(seen, **options), newest + 1)
        assert torch.equal(all_pairs(history, newest + 1), later)
        assert torch.equal(all_pairs(history, newest), all_pairs(before, newest))
        saved, history = history.state_dict(), PairHistory(0)
        history.load_state_dict(saved)


def test_the_stalest_pair_is_evicted():
    history = filled([(0, 1, 0), (1, 2, 1), (0, 1, 2), (2, 3, 3)], max_pairs=2)
    assert raw(history, "pair_count", 4).nonzero().tolist() == [[0, 1], [2, 3]]
    assert raw(history, "pair_count", 3).nonzero().tolist() == [[0, 1], [1, 2]]
    assert history.num_pairs == 2


def test_undirected_events_count_both_ways():
    history = filled([(0, 1, 0), (1, 0, 1), (0, 2, 2)], undirected=True)
    counts = raw(history, "pair_count", 3)
    assert counts[0, 1] == 2 and counts[2, 0] == 1 and torch.equal(counts, counts.T)
    assert raw(history, "src_sent_count", 3)[:3, 0].tolist() == [3, 2, 1]


@pytest.mark.parametrize("late", [[], [(1, 0, 3)]])
def test_a_deleted_edge_is_forgotten_after_its_time(late):
    history = filled([(0, 1, 0), (1, 0, 1), (1, 2, 2)])
    before = all_pairs(history, 3)
    history.delete_edges(torch.tensor([0]), torch.tensor([1]), 3.0)
    history.update(*columns(late))
    assert torch.equal(all_pairs(history, 3), before)
    assert raw(history, "pair_count", 4).nonzero().tolist() == [[1, 2]]
    assert raw(history, "common", 4)[0, 2] == 0
    assert raw(history, "src_degree", 4)[:3, 0].tolist() == [0, 1, 1]
    assert history.recent_partners(torch.tensor([0, 1]), 2).tolist() == [[-1, -1], [2, -1]]
    history.update(*columns([(0, 1, 4)]))
    assert raw(history, "pair_count", 5)[0, 1] == 1


@pytest.mark.parametrize("late", [[], [(1, 3, 3)]])
def test_a_deleted_node_looks_new(late):
    history = filled([(0, 2, 0), (0, 1, 0), (0, 1, 1), (1, 2, 2), (3, 2, 2)])
    before = all_pairs(history, 3)
    history.delete_nodes(torch.tensor([1]), 3.0)
    history.update(*columns(late))
    assert torch.equal(all_pairs(history, 3), before)
    after = all_pairs(history, 4)
    assert torch.equal(after[[0, 2, 3], 1], after[[0, 2, 3], 4])
    assert torch.equal(after[1, [0, 2, 3]], after[4, [0, 2, 3]])
    history.update(*columns([(0, 1, 4)]))
    assert raw(history, "pair_count", 5)[0, 1] == 1


def test_memory_follows_pairs_and_not_events():
    history = PairHistory(20)
    sizes = []
    for start in range(3):
        src, dst, time = random_events(70_000 + 100_000 * start, 20, 10**6)
        history.update(src, dst, time + start * 10**6)
        sizes.append(sum(rows.nbytes for rows in history.state))
    assert history.num_pairs == 400
    assert sizes[1] == sizes[2] < 10e6


def test_integer_nanoseconds_stay_apart():
    history, start = PairHistory(2, span=100), 1_700_000_000_000_000_000
    one = torch.ones(3, dtype=torch.int32)
    events = one - 1, one, torch.arange(3) + start
    assert history.advance(events, events)[:, 0].expm1().round().tolist() == [0, 1, 2]


def test_threads_give_the_same_bits():
    history, threads = PairHistory(3000, span=1000), torch.get_num_threads()
    history.update(*random_events(20_000, 3000, 1000))
    queries = torch.arange(3), torch.arange(3000).expand(3, -1), torch.full((3,), 999)
    try:
        results = [(torch.set_num_threads(count), history(*queries))[1] for count in (1, 2)]
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([(0, 1, 5), (0, NODES, 6)], "row 1 of dst"),
        ([(-1, 1, 5)], "row 0 of src"),
        ([(0, 1, 4)], "before the newest"),
        ([(0, 1, 7), (0, 1, 6)], "row 1 is before"),
        ([(0, 1, 6), (0, 1, float("nan"))], "not a finite"),
        ([(0, 1, 6)] * 70_000 + [(0, 1, 5)], "row 70000"),
    ],
    ids=range(6),
)
def test_bad_events_change_nothing(events, message):
    history = filled([(0, 1, 5)])
    before = torch.stack([all_pairs(history, 5), all_pairs(history, 9)])
    with pytest.raises(ValueError, match=message):
        history.update(*columns(events))
    assert torch.equal(torch.stack([all_pairs(history, 5), all_pairs(history, 9)]), before)


def test_bad_queries_are_refused():
    history = filled([(0, 1, 5)])
    src, dst, time = columns([(0, 1, 6)])
    with pytest.raises(ValueError, match="before the newest"):
        all_pairs(history, 4)
    with pytest.raises(ValueError, match="time must have dtype"):
        history(src, dst, time.float())
    with pytest.raises(ValueError, match="same length"):
        history(src, dst.repeat(2), time)


def test_growth_casts_copies_and_reset(device):
    history = filled([(0, 1, 0), (1, 2, 1)])
    before = all_pairs(history, 2)
    with torch.inference_mode():
        history.grow(1000)
    moved = copy.deepcopy(history).half().to(device)
    history.update(*columns([(999, 0, 1)]))
    assert torch.equal(all_pairs(moved, 2), before)
    assert moved(*(part.to(device) for part in columns([(999, 0, 2)]))).device.type == device.type
    history.reset()
    history.update(*columns([(0, 1, 0), (1, 2, 1)]))
    assert torch.equal(all_pairs(history, 2), before)


def test_compiles_with_dynamic_sizes():
    eager, history = PairHistory(30, span=100), PairHistory(30, span=100)

    def step(history, src, dst, time):
        before = history(src, dst, time)
        history.update(src, dst, time)
        return before + history.advance((dst, src, time + 10), (src, dst, time + 10))

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    with pytest.raises(ValueError, match="reserve"):
        compiled(history, *random_events(500, 30, 5))
    history.reserve(500)
    for number, count in enumerate((40, 70)):
        src, dst, time = random_events(count, 30, 5)
        time += 20 * number
        assert torch.equal(compiled(history, src, dst, time), step(eager, src, dst, time))


def test_opcheck():
    state = ops.pair_history_reserve(ops.pair_history_state(NODES, SCALES, 10), 9, 9)
    src, dst, time = random_events(9, NODES, 3)
    queries = (src, dst[:, None], time, False, 2)
    for name, arguments in {
        "update": (src, dst, time),
        "delete": (src, None, time),
        "query": queries,
        "advance": (src, dst, time, *queries),
    }.items():
        op = getattr(torch.ops.dgnn_fast, f"pair_history_{name}").default
        torch.library.opcheck(op, (*copy.deepcopy(state), *arguments))
