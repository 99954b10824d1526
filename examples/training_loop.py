"""A training loop of one's own around DGNNMN, keeping the epoch that is best on validation."""

import copy

import torch
from common import LinkModel, arguments, batches, link_loss, report

from dgnn_fast.models import DGNNMN


class Evaluated(LinkModel):
    def __init__(self, network):
        super().__init__()
        self.network, self.update, self.reset = network, network.observe, network.reset

    def forward(self, src, dst, t):
        return self.network(src, dst)[0]


evaluator, epochs = arguments(__doc__)
model = DGNNMN(evaluator.events.num_nodes)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
best_ap, best_state = 0.0, None
for epoch in range(1, epochs + 1):
    model.train().reset()
    for src, dst, t, other in batches(evaluator.train):
        optimizer.zero_grad()
        logits, encoded = model(src, torch.stack([dst, other], 1))
        link_loss(*logits.t()).backward()
        optimizer.step()
        model.observe(src, dst, t, encoded=encoded)

    ap = evaluator.validate(Evaluated(model).eval(), batch_size=200)["ap"]
    print(f"epoch {epoch}: validation AP {ap:.4f}")
    if ap > best_ap:
        best_ap, best_state = ap, copy.deepcopy(model.state_dict())

model.load_state_dict(best_state)
report(evaluator.test(Evaluated(model).eval(), batch_size=200))
