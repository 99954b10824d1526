"""Fitting a link head on importance-weighted samples of each snapshot's pairs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dgnn_fast.data.snapshots import Snapshot
from dgnn_fast.predictors.snapshots.history import History
from dgnn_fast.predictors.snapshots.link_head import CountsHead, HadamardHead, LinkHead, Pairs
from dgnn_fast.predictors.snapshots.link_ranking import Sample, Universe
from dgnn_fast.runtime.device import seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.loop import Loop
from dgnn_fast.training.optimizer import FlatAdam

TRAIN_SNAPSHOTS = 64
VALIDATION_SNAPSHOTS = 12
SAMPLE_SIZE = 2048
EPOCHS = 8
STEPS_PER_EPOCH = 64
LEARNING_RATE = 1e-2
WEIGHT_DECAY = 1e-2
NEWTON_STEPS = 25


@dataclass
class Example:
    """A sample of one snapshot's pairs, with what was known of them before it."""

    pairs: Pairs
    truth: Tensor
    weight: Tensor  # The positives' weights sum to 1.
    level: np.ndarray = field(init=False)  # One value, where the search for the next starts.

    def loss(self, head: LinkHead) -> Tensor:
        """Cross-entropy at the level that suits this snapshot, since only the order is judged.

        Where links are rare this is a softmax over the snapshot; unlike one, it also tells a
        likely pair from a certain one.
        """
        logits = head(self.pairs)
        self.level[0] = level = _level(logits.detach(), self.weight, self.level.item())
        return binary_cross_entropy_with_logits(
            logits + level, self.truth, self.weight, reduction="sum"
        )


def _level(logits: Tensor, weight: Tensor, level: float) -> float:
    """The offset at which as many links are expected as there were, by Newton's method."""
    for _ in range(NEWTON_STEPS):
        chance = torch.sigmoid(logits + level)
        expected = float(weight @ chance) + 1e-30
        if abs(error := math.log(expected)) < 1e-3:
            break
        slope = 1 - float(weight @ chance.square()) / expected
        level -= min(max(error / max(slope, 1e-3), -3), 3)
    return level


class LinkExamples:
    """Gathers examples from the last training snapshots and from those of validation."""

    def __init__(
        self,
        snapshots: list[Snapshot],
        train_end: int,
        first_validation: int,
        universe: Universe,
        settings: Settings,
    ) -> None:
        self.snapshots, self.settings = snapshots, settings
        self.train = range(1, train_end)[-TRAIN_SNAPSHOTS:]
        self.validation = range(first_validation, len(snapshots))[-VALIDATION_SNAPSHOTS:]
        # Nodes are numbered as they appear, so this leaves out those that only the test has.
        self.universe = replace(universe, count=max(int(s.nodes[-1]) for s in snapshots) + 1)
        self.examples: dict[int, Example] = {}

    def collect(self, index: int, history: History) -> None:
        """`history` must hold just the snapshots before `index`."""
        if index in self.train or index in self.validation:
            rng = np.random.default_rng([self.settings.seed, index])
            sample = Sample.draw(history, self.snapshots[index], self.universe, SAMPLE_SIZE, rng)
            if sample.positives:
                truth = (torch.arange(len(sample.keys)) < sample.positives).float()
                weight = torch.from_numpy(sample.weight).float()
                pairs = Pairs.of(history, sample.keys)
                self.examples[index] = Example(pairs, truth, weight / (weight @ truth))

    def fit(self, width: int, hooks: Hooks) -> tuple[LinkHead, list[dict[str, float]]]:
        train, validation = (
            [self.examples[index] for index in part if index in self.examples]
            for part in (self.train, self.validation)
        )
        return _fit(train or validation, validation or train, width, self.settings, hooks)


def _fit(
    train: list[Example], validation: list[Example], width: int, settings: Settings, hooks: Hooks
) -> tuple[LinkHead, list[dict[str, float]]]:
    """Keeps the epoch of lowest validation loss, and returns it with its curve."""
    with seeded(settings.seed):
        head = HadamardHead(width) if settings.preset == "paper" else CountsHead(width)
    if not train:
        return head, []
    optimizer = FlatAdam(head.parameters(), LEARNING_RATE, WEIGHT_DECAY)
    rng, epochs = np.random.default_rng(settings.seed), min(settings.epochs or EPOCHS, EPOCHS)
    orders = [np.resize(rng.permutation(len(train)), STEPS_PER_EPOCH) for _ in range(epochs)]
    examples = train if validation is train else train + validation
    levels = np.zeros(len(examples))
    for place, example in enumerate(examples):
        example.level = levels[place : place + 1]

    def run_epoch(epoch: int) -> float:
        total = 0.0
        for step, index in enumerate(orders[epoch]):
            done = (epoch + step / STEPS_PER_EPOCH) / epochs
            optimizer.learning_rate = np.interp(done, [1 / 3, 1], [LEARNING_RATE, 0])
            loss = train[index].loss(head)
            optimizer.step(loss, shared=False)
            total += loss.item()
        return total / STEPS_PER_EPOCH

    @torch.no_grad()
    def validate() -> float:
        return float(np.mean([example.loss(head).item() for example in validation]))

    loop = Loop("links", optimizer, hooks, epochs, epochs, minimise=True, carried=levels)
    loop.run(run_epoch, validate)
    with torch.no_grad():
        logits = torch.cat([head(example.pairs) for example in validation])
    weight = torch.cat([example.weight for example in validation]) / len(validation)
    head.level.fill_(_level(logits, weight, validation[-1].level.item()))
    return head, loop.curve
