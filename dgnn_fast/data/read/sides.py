"""Whether source 7 and destination 7 are one node or two."""

import numpy as np

from dgnn_fast.data.read import names
from dgnn_fast.data.read.numbering import IdColumn
from dgnn_fast.data.read.options import Doubt

_FEWEST_ROWS = 50  # Fewer show nothing, so the names decide.
_MOST_ROWS = 1 << 20


def is_bipartite(src: IdColumn, dst: IdColumn, where: str) -> bool:
    """As the names say, or else one id space, unless the events speak against that."""
    kinds = names.kinds_of_node(src.column.name, dst.column.name)
    numbered = all(
        not end.is_text or all(map(str.isdecimal, map(str, end.keys))) for end in (src, dst)
    )
    if len(src.codes) < _FEWEST_ROWS or not (numbered or kinds == 2):
        return kinds == 2  # Text that stands on both sides names the same thing.
    ours, theirs = (np.array(end.keys, float if numbered else str) for end in (src, dst))
    apart = numbered and (_reaches_beyond(ours, theirs) or _reaches_beyond(theirs, ours))
    if kinds == 1 and not apart:
        return False
    ids, places = np.unique(np.concatenate([ours, theirs]), return_inverse=True)
    if len(ids) == len(places):  # No id is on both sides, so no nodes can merge.
        return kinds == 2
    rows = slice(0, None, 1 + len(src.codes) // _MOST_ROWS)
    senders, receivers = places[src.codes[rows]], places[len(ours) + dst.codes[rows]]
    sent, received = (np.bincount(end, minlength=len(ids)) for end in (senders, receivers))
    # By chance, user 7 would now and then meet item 7.
    no_loops = sent @ received > 7 * len(senders) and not (senders == receivers).any()
    both = f"{where}: {src.column.title} and {dst.column.title} share ids"
    if kinds == 2 and no_loops and _reply(senders, receivers):
        problem = "and answer each other like one kind of node; if they are two, give --bipartite"
        raise Doubt(f"{both} {problem}", bipartite=False)
    if kinds != 2 and not (no_loops or _equally_busy(sent, received) or _reply(senders, receivers)):
        spans = " and ".join(f"{end.min():.0f} to {end.max():.0f}" for end in (ours, theirs))
        problem = "but show no sign of being the same nodes; if they are, give --no-bipartite"
        raise Doubt(f"{both} ({spans}) {problem}", bipartite=True)
    return kinds == 2


def _reaches_beyond(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return ((ours < theirs.min()) | (ours > theirs.max())).sum() > max(9, len(ours) / 4)


def _reply(src: np.ndarray, dst: np.ndarray) -> bool:
    """Whether far more pairs occur in both directions than do with the destinations shuffled."""
    pairs = np.unique((src << 32 | dst)[src != dst])
    src, dst = pairs >> 32, pairs & 0xFFFFFFFF
    shuffled = np.random.default_rng(0).permutation(dst)
    found, chance = (np.isin(end << 32 | src, src << 32 | end).sum() for end in (dst, shuffled))
    return found > 3 * chance + 20


def _equally_busy(sent: np.ndarray, received: np.ndarray) -> bool:
    """Each id is set against the next, as low ids are often the busiest on both sides anyway."""
    steps = np.diff(np.log(np.stack([sent, received])[:, (sent > 0) & (received > 0)]))
    if steps.shape[1] < 25 or not steps.std(axis=1).all():
        return False
    return np.corrcoef(steps)[0, 1] > max(0.2, 5 / steps.shape[1] ** 0.5)
