"""The stages of a training in the user's terms, for the report and the terminal alike."""

import re
from typing import NamedTuple


class Stage(NamedTuple):
    """What a stage does, and the figure by which it judges an epoch."""

    title: str
    metric: str = "loss"

    @property
    def direction(self) -> str:
        return "higher is better" if self.metric == "AP" else "lower is better"


_STAGES = {
    "history": Stage("pair history", "AP"),
    "edge features": Stage("learning with edge features", "AP"),
    "encoder": Stage("learning the embeddings"),
    "links": Stage("learning to score links"),
    "labels": Stage("learning the labels"),
    "classifier": Stage("learning the labels"),
    "label inputs": Stage("gathering the classifier's inputs"),
    "trees": Stage("growing trees"),
    "baselines": Stage("testing the baselines"),
    "test": Stage("testing"),
    "epoch": Stage("events of this epoch"),
    "sources": Stage("ranking for each source"),
    "detect": Stage("judging snapshots"),
}
# As in "seed 2: refit-ahead: classifier 3".
_NAME = re.compile(r"(?P<prefix>(?:.*: |refit-)*)(?P<name>.+?)(?P<attempt> \d+)?")


def stage_named(name: str) -> Stage:
    """Any name that is not a fixed stage's is a stream network's."""
    parts = _NAME.fullmatch(name)
    assert parts is not None
    stage = _STAGES.get(parts["name"], Stage(f"training {parts['name']}", "AP"))
    prefix = parts["prefix"].replace("refit-", "on all the data: ")
    attempt = f", try{parts['attempt']}" if parts["attempt"] else ""
    return stage._replace(title=prefix + stage.title + attempt)
