"""What each input of the classifier is, in words. Columns that say one thing share a name."""

from __future__ import annotations

import re

from dgnn_fast.data import FeatureEncoder
from dgnn_fast.ops.pair_history import FEATURES

# A fixed label must not drift as the clock runs, so it is read from counters that do not age.
NODE_COUNTS = [f"src_{name}" for name in ("sent_count", "received_count", "degree", "novelty")]
_AGEING = re.compile("_age|decayed|tenure")

_ENDS = {"src": "the source", "dst": "the destination"}
_ROLES = [f"{end} {role}" for role in ("sent", "received") for end in _ENDS.values()]
_RECORDS = {
    "pair": "of this pair",
    "reverse": "of the reverse pair",
    **{
        f"{key}_{role}": f"that {end} {role}"
        for key, end in _ENDS.items()
        for role in ("sent", "received")
    },
}
# By the start of a feature's name in pair history.
_COUNTERS = {
    **{
        f"{record}_{counter}": f"{words} {whose}"
        for record, whose in _RECORDS.items()
        for counter, words in {
            "count": "number of events",
            "age": "time since the last event",
            "events_ago": "time since the last event",
            "decayed": "recent events",
        }.items()
    },
    **{
        f"{key}_{counter}": words.format(end)
        for key, end in _ENDS.items()
        for counter, words in {
            "tenure": "time since {} first appeared",
            "degree": "number of partners of {}",
            "novelty": "how often {} meets new partners",
            "taste": "the kind of new partners that {} meets",
            "rank": "how lately the two met",
        }.items()
    },
    "pair_share": "this pair's share of the source's events",
    "stream": "how busy the whole stream is",
    "self_loop": "whether both ends are one node",
    "common": "partners that the two share",
    "paths": "paths between the two",
    "follows": "how often this destination follows the source's last ones",
}
_WHOLE_PARTS = {
    "source's snapshots": "the source's activity in earlier snapshots",
    "destination's snapshots": "the destination's activity in earlier snapshots",
    "pair's snapshots": "this pair's events in earlier snapshots",
    "source embedding": "the source's embedding",
    "destination embedding": "the destination's embedding",
    "joint embedding": "how the two embeddings match",
    "embedding sum": "how the two embeddings match",
    "partners": "who its partners are",
    "partners' partners": "who its partners' partners are",
}


def ageing(part: str, width: int) -> list[bool]:
    """Which of a part's columns drift as the clock runs with no event."""
    if part == "pair history":
        return [bool(_AGEING.search(name)) for name in FEATURES] + [False] * (width - len(FEATURES))
    return [part in ("recent label counts", "label ages")] * width


def feature_names(encoder: FeatureEncoder | None) -> list[str]:
    """The raw column behind each encoded one."""
    if encoder is None:
        return []
    numeric = [name for name in encoder.names if name not in encoder.levels]
    names = [numeric[place] for place in (*encoder.kept, *encoder.flagged)]
    coded = encoder.levels.items()
    return names + [name for name, levels in coded if levels for _ in range(len(levels) + 1)]


def column_names(
    part: str,
    width: int,
    features: list[str],
    node_features: list[str],
    watched: list[str],
) -> list[str]:
    """A name for each of a part's `width` columns."""

    def spread(names: list[str]) -> list[str]:
        return [name for name in names for _ in range(width // len(names))]

    match part:
        case "features":
            return features
        case "source features" | "destination features":
            return [f"the {part.split()[0]}'s {name}" for name in node_features]
        case "partners' features" | "partners' partners' features":
            return [f"its {part.removesuffix('features')}{name}" for name in node_features]
        case "pair history" | "node counts":
            counters = FEATURES if part == "pair history" else NODE_COUNTS
            names = [next(v for k, v in _COUNTERS.items() if c.startswith(k)) for c in counters]
            return names + ["the ends' latest features"] * (width - len(names))
        case "calendar":
            return ["hour of the day", "day of the week"]
        case "usual features":
            scales = width // (len(_ENDS) * len(watched)) - 3
            forms = ["{1}'s usual {0}", *["{0} against {1}'s usual"] * 2]
            forms += ["{1}'s recent {0} against its usual"] * scales
            return [
                form.format(c, end) for end in _ENDS.values() for form in forms for c in watched
            ]
        case "labels of the ends":
            forms = ["labels of all events that {}"] * 2 + ["the latest label of an event that {}"]
            by_end = _ROLES[:2], _ROLES[2:]
            return spread([form.format(who) for ends in by_end for form in forms for who in ends])
        case "labels of the pair":
            return spread(["this pair's latest label", "the reverse pair's latest label"])
        case "recent label counts" | "recent label shares":
            return spread([f"labels of recent events that {who}" for who in _ROLES])
        case "label ages":
            return [f"time since the latest labelled event that {who}" for who in _ROLES]
    return [_WHOLE_PARTS[part]] * width
