"""What the usual names of columns mean, in any case and with any separators."""

import re
from collections.abc import Collection
from functools import lru_cache

_FILLERS = {
    "id", "idx", "node", "nodeid", "name", "user", "userid", "account", "acct", "address", "addr",
    "ip", "email", "number", "no", "subreddit", "vertex", "wallet", "station", "host", "key",
}  # fmt: skip
_PAIRS = (
    "src:dst src:dest src:tgt src:trg source:target source:destination source:dest from:to "
    "sender:receiver sender:recipient origin:destination origin:dest orig:dest caller:callee "
    "payer:payee follower:followee follower:followed rater:ratee buyer:seller client:server "
    "author:recipient sender:recipients"
)
PAIRS = [tuple(pair.split(":")) for pair in _PAIRS.split()]
SOURCES = {source for source, _ in PAIRS}
DESTINATIONS = {destination for _, destination in PAIRS}
# These name two ends only together.
LETTER_PAIRS = [("u", "i"), ("i", "j"), ("u", "v"), ("head", "tail"), ("start", "end")]
USERS = {"user", "customer", "visitor", "reader", "viewer", "listener", "student"}
ITEMS = {
    "item", "product", "movie", "page", "merchant", "article", "song", "track", "video", "ad",
    "business", "poi", "sku", "book", "artist", "terminal", "course",
}  # fmt: skip
_ENDS = SOURCES | DESTINATIONS | USERS | ITEMS | {"node"}
TIMES = {"time", "timestamp", "timestamps", "ts", "t", "datetime", "unixtime", "unixts"}
_TIME_WORDS = TIMES | {"date", "when", "epoch", "created", "sent", "day", "year", "step"}
_LIFE_DATES = {"birth", "birthday", "birthdate", "dob", "born", "signup", "registration", "expiry"}
LABELS = (
    "label", "labels", "statelabel", "edgelabel", "class", "y", "linksentiment", "isfraud",
    "fraud", "attack", "sign", "target",
)  # fmt: skip
_OUTCOME_WORDS = {"label", "class", "fraud", "anomaly", "outcome", "laundering", "spam", "truth"}
WEIGHTS = ("weight", "weights", "edgeweight", "w")
_PROSE = {"remark", "note", "comment", "description", "memo", "text", "message", "subject", "body"}
_SPLITS = {"extroll", "introll", "split", "fold", "trainmask", "valmask", "testmask"}
_ID_WORDS = {"id", "eid", "uid", "uuid", "guid", "hash"}
_KEY_WORDS = _ID_WORDS | {"idx", "index", "row", "rowid", "unnamed"}
KEY = "an id or row index"


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`FromNodeId`, `from_node_id` and `from node id:token` all give from, node, id."""
    name = re.sub(r"(?<=\w):(token|float|int|long|double|string)(_seq)?$", "", name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return tuple(re.findall(r"[^\W_]+", spaced.lower()))


def plain(name: str) -> str:
    return "".join(words(name))


@lru_cache(maxsize=4096)
def stem(name: str) -> str:
    """The name without words that only say it is an id: `sender_account_id` gives `sender`."""
    kept = [word for word in words(name) if word not in _FILLERS]
    joined = "".join(kept or words(name)[:1])
    shorter = (joined.removesuffix(end) for end in ("id", "node", "nodeid", "userid"))
    return next((short for short in shorter if short in _ENDS), joined)


def _numbered_end(name: str) -> tuple[str, str] | None:
    """`node1` and `user_b` give their common part, and `src` or `dst`."""
    *common, last = words(name) or ("",)
    end = {"1": "src", "a": "src", "2": "dst", "b": "dst"}.get(last)
    named = all(word in _FILLERS | {"tx", "person", "player", "author", "n"} for word in common)
    return ("".join(common), end) if end and named and not (last.isdigit() and not common) else None


def pair_rank(src: str, dst: str, given: Collection[str] = ()) -> int:
    """How well two names fit the ends, from 0 up. The roles `given` fit whatever their names."""
    pair, first = (stem(src), stem(dst)), _numbered_end(src)
    starts, ends = pair[0] in SOURCES or "src" in given, pair[1] in DESTINATIONS or "dst" in given
    numbered = first is not None and (first[1], _numbered_end(dst)) == ("src", (first[0], "dst"))
    from_best = (
        pair in PAIRS,
        starts and ends,
        (starts or pair[0] in USERS) and pair[1] in ITEMS,
        numbered or pair in LETTER_PAIRS,
        pair[0] in USERS and ends,
    )
    return len(from_best) - from_best.index(True) if any(from_best) else 0


def kinds_of_node(src: str, dst: str) -> int | None:
    """2 for `user` and `item`; None for the ids of two things unknown here; and else 1."""
    stems = {stem(src), stem(dst)}
    if stems & ITEMS and not stems <= ITEMS:
        return 2
    ids = all(plain(name).endswith("id") for name in (src, dst)) and len(stems) == 2
    return None if ids and not pair_rank(src, dst) and not pair_rank(dst, src) else 1


def time_rank(name: str) -> int:
    """4 for `time`, 2 for `date`, 1 for `ship_date`, 0 for `amount`, and -1 for `birth_date`."""
    if _LIFE_DATES & set(words(name)):
        return -1
    hinted = bool(_TIME_WORDS & set(words(name))) or words(name)[-1:] == ("at",)
    return 4 if plain(name) in TIMES else 2 if plain(name) in _TIME_WORDS else int(hinted)


def says_something(name: str) -> bool:
    return bool(is_known(name) or _numbered_end(name) or why_no_feature(name))


def is_event_id(name: str) -> bool:
    return bool(_ID_WORDS & set(words(name)[-1:])) or plain(name) in ("txid", "txhash")


def why_no_feature(name: str) -> str | None:
    """What a column with this name is, if it should not become a feature unasked."""
    parts = words(name)
    if not parts or parts[-1] in _KEY_WORDS or parts[0] in ("unnamed", "index"):
        return KEY
    if plain(name) in _SPLITS:
        return "a split"
    if plain(name) in LABELS or _OUTCOME_WORDS & set(parts):
        return "like a label"
    if parts[-1] in TIMES - {"t", "time"} or plain(name) in TIMES | {"date"} or parts[-1] == "at":
        return "another time"
    return None


def is_prose(name: str) -> bool:
    return "".join(words(name)[-1:]).removesuffix("s") in _PROSE


def is_known(name: str) -> bool:
    """Whether a cell with this text suggests that its row is a header."""
    letters = {letter for pair in LETTER_PAIRS for letter in pair}
    ends = _ENDS | letters | {"id"}
    others = {"date", *TIMES, *WEIGHTS, *LABELS}
    numbered = re.fullmatch(r"(node|txid|id)[12ab]", plain(name))
    return stem(name) in ends or plain(name) in others or numbered is not None
