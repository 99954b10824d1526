"""A network of your own, which dgnn_fast trains, tests, saves, loads and serves."""

from tempfile import TemporaryDirectory

import torch

import dgnn_fast
from dgnn_fast import nn


class RecentPartners(dgnn_fast.StreamModel):
    """Learns from where, and how long ago, a candidate stands among the source's last partners."""

    def __init__(self, num_nodes, time_scales, neighbors=16, width=32):
        super().__init__(num_nodes)
        self.ring = nn.RecentNeighbors(num_nodes, neighbors)  # Reset, grown and saved for us.
        self.clock = nn.TimeEncoder(8, *time_scales)
        self.first, self.last = torch.nn.Linear(neighbors + 8, width), torch.nn.Linear(width, 1)

    def forward(self, src, candidates, t):
        partners, met_at = self.ring.read(src)
        places = (candidates[:, :, None] == partners[:, None, :]).float()
        ages = places @ self.clock(t[:, None] - met_at)
        return self.last(self.first(torch.cat((places, ages), 2)).relu())[..., 0]

    def observe(self, src, dst, t, features, reuse=None):
        self.ring.push(src, dst, t)


if __name__ == "__main__":
    from common import arguments, report

    events, options = arguments(__doc__)
    with TemporaryDirectory() as folder:
        dgnn_fast.fit(events, model=RecentPartners, learning_rate=0.01, out=folder, **options)
        model = dgnn_fast.load(folder, model=RecentPartners)
    src, dst = model.nodes[:2]
    model.observe(src, dst, model.now)
    print(f"Likely next partners of {src}:", model.recommend(src, k=3))
    report(model)
