import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.serving import candidates
from dgnn_fast.serving.candidates import Candidates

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
        held.choose(src, time + later, 5, exclude_partners=exclude, exact=False).tolist()
        == expected
    )


def test_a_shortlist_holds_partners_their_circle_and_the_popular():
    count = 3 * candidates.RECENT_EVENTS
    crowd = 10 + np.arange(count)
    src = np.concatenate([[0, 1, 2], crowd, crowd[:50], [9]])
    dst = np.concatenate([[1, 2, 3], crowd + count, np.full(50, 5), [8]])
    held = Candidates(False)
    held.add(src, dst, np.arange(len(src), dtype=float))
    shortlist = held.choose(0, np.inf, 10, exclude_partners=False, exact=False)
    assert {1, 2, 3, 5} <= set(shortlist) <= set(dst) and len(shortlist) < 5000
    assert 1 not in held.choose(0, np.inf, 10, exclude_partners=True, exact=False)
    assert len(held.choose(0, np.inf, 9000, exclude_partners=False, exact=False)) >= 9000
    assert len(held.choose(0, np.inf, 10, exclude_partners=False, exact=True)) == len(set(dst))
