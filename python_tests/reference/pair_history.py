"""Pair-history features from their definitions, by scanning a list of events."""

import math


def recent_distinct(positives, limit):
    """[(node, time, count)], newest first, for a list of (node, time) and a bounded memory."""
    kept = []
    for node, time in positives:
        count = sum(entry[2] for entry in kept if entry[0] == node)
        kept = [(node, time, count + 1), *(entry for entry in kept if entry[0] != node)][:limit]
    return kept


def features(events, src, dst, now, scales):
    """A dict of the raw features of one query, for directed (src, dst, time) events."""
    past = [event for event in events if event[2] < now]
    unit = scales[0] / 100
    found = {}

    def decayed(times, at, scale):
        return sum(math.exp((time - at) / scale) for time in times)

    def record(name, matches):
        rows = [row for row, (u, v, _) in enumerate(past) if matches(u, v)]
        times = [past[row][2] for row in rows]
        found[f"{name}_count"] = len(rows)
        found[f"{name}_age"] = (now - times[-1]) / unit if rows else 0
        found[f"{name}_events_ago"] = len(past) - rows[-1] if rows else 0
        for number, scale in enumerate(scales):
            found[f"{name}_decayed_{number}"] = decayed(times, now, scale)
        return times

    def positives(node, stop=None):
        return [(v if u == node else u, time) for u, v, time in past[:stop] if node in (u, v)]

    def degree(node):
        return len({partner for partner, _ in positives(node)})

    def partners(node):
        """[(partner, [1, by rank, by age])]"""
        kept = enumerate(recent_distinct(positives(node), 32))
        return [(other, [1, 4 / (1 + rank), by_age(time)]) for rank, (other, time, _) in kept]

    def by_age(time):
        return 4 / (1 + (now - time) / scales[2])

    def by_degree(node):
        return 4 / math.sqrt(1 + degree(node))

    def followers(node):
        last, steps = {}, []
        for u, v, time in past:
            if last.get(u) == node:
                steps.append((v, time))
            last[u] = v
        return recent_distinct(steps, 16)

    def taste(node):
        """Geometric moving averages of how idle and how connected its new partners were."""
        met, idle, connected = set(), 0, 0
        for row, (u, v, time) in enumerate(past):
            partner = v if u == node else u
            if node not in (u, v) or partner in met:
                continue
            met.add(partner)
            rate, earlier = max(0.1, 1 / len(met)), positives(partner, row)
            gap = (time - earlier[-1][1]) / unit if earlier else 1e6
            idle += rate * (math.log1p(gap) - idle)
            connected += rate * (math.log1p(len(dict(earlier))) - connected)
        return math.expm1(idle), math.expm1(connected)

    def add_path(name, steps, weight):
        for column, suffix in enumerate(("", "_by_rank", "_by_age")):
            found[name + suffix] += math.prod(step[column] for step in steps)
        found[f"{name}_by_degree"] += weight

    pair = record("pair", lambda u, v: (u, v) == (src, dst))
    record("reverse", lambda u, v: (v, u) == (src, dst))
    record("stream", lambda u, v: True)
    for name, node, other in (("dst", dst, src), ("src", src, dst)):
        sent = record(f"{name}_sent", lambda u, v, node=node: u == node)
        record(f"{name}_received", lambda u, v, node=node: v == node)
        met = [partner for partner, _ in positives(node)]
        novelty = 1 if met else 0
        for row, partner in enumerate(met):
            novelty += 0.1 * ((partner not in met[:row]) - novelty)
        found[f"{name}_tenure"] = (now - positives(node)[0][1]) / unit if met else 0
        found[f"{name}_degree"], found[f"{name}_novelty"] = degree(node), novelty
        found[f"{name}_taste_idle"], found[f"{name}_taste_degree"] = taste(node)
        found[f"{name}_rank"] = sum(step[1] for partner, step in partners(other) if partner == node)
    for number, scale in enumerate(scales):
        share = decayed(pair, sent[-1], scale) / decayed(sent, sent[-1], scale) if pair else 0
        found[f"pair_share_{number}"] = 100 * share
    found["self_loop"] = int(src == dst)

    for name in ("common", "paths", "follows"):
        found |= {name + suffix: 0 for suffix in ("", "_by_rank", "_by_age", "_by_degree")}
    found["follows_share"] = 0
    last_steps = {node: step for node, step in partners(dst) if node != src}
    for rank, (first, step) in enumerate(partners(src)):
        if first in last_steps:
            add_path("common", [step, last_steps[first]], by_degree(first))
        for second, middle in partners(first) if rank < 16 else []:
            if second in last_steps:
                weight = by_degree(first) * by_degree(dst)
                add_path("paths", [step, middle, last_steps[second]], weight)
        for follower, time, count in followers(first) if rank < 8 else []:
            if follower == dst:
                share = 10 * count / sum(v == first for _, v, _ in past)
                found["follows"] += count * (rank == 0)
                found["follows_share"] += share * (rank == 0)
                found["follows_by_rank"] += step[1] * share
                found["follows_by_age"] += step[2] * by_age(time)
    return found
