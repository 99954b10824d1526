"""The streams on which our networks and PyG's TGN are timed, and one epoch of ours."""

from functools import cache
from pathlib import Path

import numpy as np

from dgnn_fast.data import read_events
from dgnn_fast.data.batches import SeenDestinations
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream.network import new_epochs, new_network
from dgnn_fast.training.stream.step import graphed_observe

# The file, and how many random edge features it is given.
STREAMS = {
    "UCI": ("CollegeMsg.txt", 0),
    "Enron": ("enron.zip", 0),
    "Wikipedia": ("wikipedia.csv", 0),
    "Wikipedia, 172 features": ("wikipedia.csv", 172),
}


@cache
def protocol_of(name: str, folder: Path) -> Protocol:
    file, width = STREAMS[name]
    events = read_events(folder / file)
    features = np.random.default_rng(0).standard_normal((len(events), width), np.float32)
    stream = Stream(events.src, events.dst, events.time, features)
    return Protocol(stream, events.num_nodes, Settings())


class Ours:
    """A network that trains by epochs, through the same objects as `dgnn-fast train`."""

    def __init__(self, train: Stream, num_nodes: int, **options: object) -> None:
        settings = Settings(**options)
        self.train, self.rng = train, np.random.default_rng(0)
        self.scorer = new_network(train, num_nodes, None, settings)
        self.epochs = new_epochs(self.scorer, train, settings)
        self.negatives = SeenDestinations(train, num_nodes, self.epochs.ends)

    def train_epoch(self) -> None:
        self.epochs.run(self.negatives.draw(self.rng))

    def infer_epoch(self) -> None:
        """Score each event and one negative, and take the event in."""
        candidates = np.column_stack((self.train.dst, self.negatives.draw(self.rng)))
        self.scorer.reset()
        self.scorer.advance(self.train, Queries(self.train.src, candidates, self.train.time))


class DefaultNetwork:
    """It learns as it takes events in, so its epoch is one pass over them."""

    def __init__(self, train: Stream, num_nodes: int, **options: object) -> None:
        self.train, self.scorer = train, new_network(train, num_nodes, None, Settings(**options))

    def train_epoch(self) -> None:
        self.scorer.reset()
        with graphed_observe(self.scorer):
            self.scorer.advance(self.train)
