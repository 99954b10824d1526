"""What the examples share: their data, their batches and an ordinary training loop."""

import argparse

import numpy as np
import torch

import dgnn_fast
from dgnn_fast.data.generate import demo_stream


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", nargs="?", help="a file of events; by default a generated stream")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    events = dgnn_fast.read_events(options.data) if options.data else demo_stream()
    return dgnn_fast.Evaluator(events, seed=options.seed, dense=True), options.epochs


def batches(events, size=200):
    """(src, dst, t, a random other destination), cut only where the time changes."""
    src, dst, t = map(torch.tensor, (events.src, events.dst, events.time))
    pool = dst.unique()
    other = pool[torch.randint(len(pool), dst.shape)]
    cuts = np.unique(np.searchsorted(events.time, events.time[::size]))[1:].tolist()
    return zip(*(column.tensor_split(cuts) for column in (src, dst, t, other)), strict=True)


def link_loss(positive, negative):
    return torch.nn.functional.softplus(torch.cat([-positive, negative])).mean()


class LinkModel(torch.nn.Module):
    """Gives `forward(src, dst, t)` and `update(src, dst, t)` the form that the evaluator calls."""

    @torch.no_grad()
    def score(self, src, dst, t):
        return self(*map(torch.as_tensor, (src, dst, t)))

    @torch.no_grad()
    def observe(self, src, dst, t, features=None):
        self.update(*map(torch.as_tensor, (src, dst, t)))

    def train_epoch(self, events, optimizer):
        self.train().reset()
        for src, dst, t, other in batches(events):
            optimizer.zero_grad()
            self.learn(src, dst, t, other)
            optimizer.step()

    def learn(self, src, dst, t, other):
        logits = self(src.repeat(2), torch.cat([dst, other]), t.repeat(2))
        self.update(src, dst, t)
        link_loss(*logits.chunk(2)).backward()


def report(result):
    print(f"test AP {result['ap']:.4f}, seeing {result['freshness']}")
