import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.data.negatives import PastPairs, Positives

streams = st.tuples(st.integers(0, 999), st.integers(2, 8), st.integers(1, 30), st.booleans())


def make(seed, nodes, times):
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(nodes, size=(2, 90))
    return rng, src, dst, np.sort(rng.integers(times, size=90)).astype(float)


@given(streams)
def test_others_are_exactly_the_destinations_not_met_at_that_time(case):
    rng, src, dst, time = make(*case[:3])
    pool = np.unique(dst[:4])
    positives = Positives(src, dst, time, pool, case[3])
    drawn, mask = positives.draw_others(slice(None), 200, rng), positives.others(positives.group)
    for i in range(len(src)):
        met = set(dst[(time == time[i]) & (src == src[i])])
        if case[3]:
            met |= set(src[(time == time[i]) & (dst == src[i])])
        assert set(pool[mask[i]]) == set(pool) - met
        assert set(drawn[i]) == (set(pool) - met or {-1})


@given(streams, st.sampled_from([0, 30]))
def test_past_pairs_are_distinct_seen_before_and_absent_during_the_batch(case, since):
    rng, src, dst, time = make(*case[:3])
    key = (lambda *ends: tuple(sorted(ends))) if case[3] else (lambda *ends: ends)

    def pairs(rows):
        return set(map(key, src[rows], dst[rows]))

    drawn = np.column_stack(PastPairs(src, dst, time, case[3]).draw(slice(40, 90), 7, rng, since))
    for start in range(40, 90, 7):
        first, last = time[start], time[start : start + 7][-1]
        pool = pairs(time < first) - pairs((time >= first) & (time <= last)) - pairs(slice(since))
        batch = drawn[start - 40 :][:7]
        found = [key(*pair) for pair in batch if pair[0] >= 0]
        assert set(found) <= pool
        assert len(set(found)) == len(found) == min(len(batch), len(pool))
