import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgnn_fast
from dgnn_fast.serving import candidates
from dgnn_fast.serving.candidates import Candidates
from dgnn_fast.serving.shortlist import Shortlists


def choose(held, src, time, count, **options):
    return next(Shortlists(held, time).choose(np.array([src]), count, **options))


nodes = st.integers(0, 7)
steps = st.lists(st.tuples(st.booleans(), nodes, nodes | st.none()), min_size=1, max_size=30)


@given(steps, st.booleans(), nodes, st.booleans(), st.booleans())
def test_valid_destinations_match_a_replay(steps, undirected, src, later, exclude):
    held, log, time = Candidates(undirected), [], 0.0
    for tick, first, second in steps:
        time += tick
        log.append((time, second is None, first, second))
        if second is None:
            held.delete(np.array([first]), time)
        else:
            held.add(np.array([first]), np.array([second]), np.array([time]))
        held = Candidates(undirected, held.state_dict()) if first == 3 else held

    offered, sent, self_loops = set(), set(), False
    for when, deletion, first, second in sorted(log, key=lambda entry: entry[:2]):
        if when < time + later and deletion:
            offered.discard(first)
            sent = {pair for pair in sent if first not in pair}
        elif when < time + later:
            pairs = {(first, second), (second, first)} if undirected else {(first, second)}
            sent |= pairs
            self_loops |= first == second
            offered |= {dst for _, dst in pairs}
    if not self_loops:
        offered.discard(src)
    expected = sorted(node for node in offered if not (exclude and (src, node) in sent))
    assert (
        choose(held, src, time + later, 5, exclude_partners=exclude, exact=False).tolist()
        == expected
    )


def test_a_shortlist_holds_partners_their_circle_and_the_popular():
    count = 3 * candidates.RECENT_EVENTS
    crowd = 10 + np.arange(count)
    src = np.concatenate([[0, 1, 2], crowd, crowd[:50], [9]])
    dst = np.concatenate([[1, 2, 3], crowd + count, np.full(50, 5), [8]])
    held = Candidates(False)
    held.add(src, dst, np.arange(len(src), dtype=float))
    shortlist = choose(held, 0, np.inf, 10, exclude_partners=False, exact=False)
    assert {1, 2, 3, 5} <= set(shortlist) <= set(dst) and len(shortlist) < 5000
    assert 1 not in choose(held, 0, np.inf, 10, exclude_partners=True, exact=False)
    assert len(choose(held, 0, np.inf, 9000, exclude_partners=False, exact=False)) >= 9000
    assert len(choose(held, 0, np.inf, 10, exclude_partners=False, exact=True)) == len(set(dst))


def test_a_search_keeps_the_exact_lists_for_one_source_or_many():
    rng = np.random.default_rng(0)
    user = rng.integers(1500, size=24_000)
    item = 2000 + user % 30 * 100 + (100 * rng.random(24_000) ** 2).astype(int)
    model = dgnn_fast.fit({"src": user, "dst": item, "time": np.arange(24_000)}, epochs=1, test=0)
    assert len(set(item)) > 2048
    sources = [*range(60), 0, 10**6]
    for exclude in (False, True):
        short, exact = (model.recommend(sources, exclude_seen=exclude, exact=e) for e in (0, 1))
        kept = [len(dict(a).keys() & dict(b).keys()) for a, b in zip(short, exact, strict=True)]
        assert np.mean(kept) >= 9.5 and short[0][0].score != exact[0][0].score
        assert dict(model.recommend(7, exclude_seen=exclude)) == pytest.approx(dict(short[7]), 1e-3)
    assert not dict(short[7]).keys() & set(item[user == 7])
