"""Pair history added to a link predictor that knows nothing of it: here the TGN of tgn.py."""

import torch
from common import LinkModel, arguments, link_loss, report
from tgn import TGN

from dgnn_fast.nn import PairHistory


class WithPairHistory(LinkModel):
    def __init__(self, base, num_nodes, span):
        super().__init__()
        self.base, self.history = base, PairHistory(num_nodes, span)
        self.head = torch.nn.Sequential(
            torch.nn.Linear(PairHistory.dim, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1)
        )

    def forward(self, src, dst, t):
        return self.base(src, dst, t) + self.head(self.history(src, dst, t))[:, 0]

    def update(self, src, dst, t):
        self.base.update(src, dst, t)
        self.history.update(src, dst, t)

    def reset(self):
        self.base.reset()
        self.history.reset()

    def learn(self, src, dst, t, other):
        # In `advance` a query also sees the earlier events of its own batch, as it will when live.
        features = self.history.advance((src, dst, t), (src, torch.stack([dst, other], 1), t))
        logits = self.base(src.repeat(2), torch.cat([dst, other]), t.repeat(2)).view(2, -1)
        self.base.update(src, dst, t)
        link_loss(*(logits + self.head(features)[..., 0].t())).backward()


def run(evaluator, epochs):
    events, train = evaluator.events, evaluator.train
    model = WithPairHistory(TGN(events), events.num_nodes, span=train.time[-1] - train.time[0])
    groups = [{"params": model.base.parameters(), "lr": 1e-4}, {"params": model.head.parameters()}]
    optimizer = torch.optim.Adam(groups, lr=2e-3, fused=True)
    for _ in range(epochs):
        model.train_epoch(train, optimizer)
    return evaluator.test(model.eval())


if __name__ == "__main__":
    report(run(*arguments(__doc__)))
