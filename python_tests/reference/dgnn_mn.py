"""DGNN-MN as the paper words it: Python lists for state, every path listed, stock layers."""

from collections import defaultdict

import torch
from torch.nn import functional


def list_paths(rings, src, dst, mails, times, hops, decay=1.0):
    """{receiver: (mean mail, newest time)}; `rings` maps a node to its neighbours."""
    arrivals = defaultdict(list)
    for *ends, mail, time in zip(src, dst, mails, times, strict=True):
        for hop in range(hops + 1):
            for node in ends:
                arrivals[node].append((mail * decay**hop, time))
            ends = [other for node in ends for other in rings[node] if other is not None]
    return {
        node: (torch.stack([mail for mail, _ in got]).mean(0), max(time for _, time in got))
        for node, got in arrivals.items()
    }


class PlainDGNNMN:
    """Takes a copy of a DGNNMN's weights, and shares no code with it."""

    def __init__(self, model):
        self.w = {k: v.detach().cpu().clone().requires_grad_() for k, v in model.named_parameters()}
        self.width, self.hops, self.decay = model.width, model.hops, model.decay
        self.slots, self.size = model.mailbox.slots, model.neighbors.size
        self.frequencies = model.memory.time_encoder.frequencies.cpu()
        self.node_features = model.node_features.values.cpu().clone()
        self.zero = torch.zeros(self.width, dtype=torch.float64)
        self.committed = defaultdict(lambda: (self.zero, self.zero))
        self.kept, self.last_time = {}, {}
        self.mails, self.rings = defaultdict(list), defaultdict(list)

    def dense(self, name, x):
        return functional.linear(x, self.w[f"{name}.weight"].T, self.w.get(f"{name}.bias"))

    def mlp(self, name, x):
        return self.dense(f"{name}.second", self.dense(f"{name}.first", x).relu())

    def memory(self, node):
        hidden, cell = self.committed[node]
        if node not in self.kept:
            return hidden, cell
        message = self.mlp("memory.message_mlp", self.kept[node])
        weights = self.w["memory.gates.weight"].T.chunk(2, 1)
        bias = self.w["memory.gates.bias"]
        new = torch.lstm_cell(message[None], (hidden[None], cell[None]), *weights, bias, bias * 0)
        return new[0][0], new[1][0]

    def position(self, place):
        angles = [place / 1000 ** (2 * (k // 2) / self.width) for k in range(self.width)]
        angles = torch.tensor(angles, dtype=torch.float64)
        return torch.where(torch.arange(self.width) % 2 == 0, angles.sin(), angles.cos())

    def embed(self, node):
        own = self.dense("node_features.projection", self.node_features[node])
        query = self.memory(node)[0] + own
        attended = self.w["attention.value_output.bias"]
        if self.mails[node]:
            mails = torch.stack([m + self.position(i) for i, m in enumerate(self.mails[node])])
            queries = self.dense("attention.query_key", query).view(-1, self.width)
            heads = functional.scaled_dot_product_attention(queries, mails, mails)
            attended = self.dense("attention.value_output", heads.flatten())
        norm = self.w["norm.weight"], self.w["norm.bias"]
        return self.mlp("mlp", functional.layer_norm(query + attended, [self.width], *norm))

    def score(self, src, dst):
        weight = torch.cat(self.w["scorer.sides.weight"].T.chunk(2), 1)
        bias = sum(self.w["scorer.sides.bias"].chunk(2))
        hidden = functional.linear(torch.cat((self.embed(src), self.embed(dst))), weight, bias)
        return hidden.relu() @ self.w["scorer.weight"] + self.w["scorer.bias"]

    def send(self, messages):
        """Each message is (node, the other end's memory, time, edge features)."""
        now = {node: self.memory(node) for node, *_ in messages}
        raw = defaultdict(list)
        for node, other, time, features in messages:
            gap = self.zero
            if node in self.last_time:
                gap = torch.cos((time - self.last_time[node]) * self.frequencies)
            raw[node].append(torch.cat((now[node][0], other, gap, features)))
        self.committed.update(now)
        self.kept.update({node: torch.stack(rows).mean(0) for node, rows in raw.items()})
        self.last_time.update({node: time for node, _, time, _ in messages})

    @torch.no_grad()
    def observe(self, src, dst, times, features):
        events = list(zip(src, dst, times, features, strict=True))
        projection = self.w["memory.message_mlp.first.weight"].T[:, 3 * self.width :]
        mails = [self.embed(s) + projection @ e + self.embed(d) for s, d, _, e in events]
        sent = list_paths(self.rings, src, dst, mails, times, self.hops, self.decay)
        ends = [(a, b, t, e) for s, d, t, e in events for a, b in ((s, d), (d, s))]
        self.send([(own, self.memory(other)[0], t, e) for own, other, t, e in ends])
        for node, (mail, _) in sent.items():
            self.mails[node] = [mail, *self.mails[node]][: self.slots]
        for own, other, _, _ in ends:
            self.rings[own] = [other, *self.rings[own]][: self.size]

    @torch.no_grad()
    def update_node(self, node, features, time, edge_dim):
        self.node_features[node] = features
        projected = self.dense("node_features.projection", features)
        self.send([(node, projected, time, features.new_zeros(edge_dim))])

    def delete_edge(self, a, b):
        for own, other in ((a, b), (b, a)):
            self.rings[own] = [None if node == other else node for node in self.rings[own]]

    def delete_node(self, node):
        for other in list(self.rings):
            self.delete_edge(node, other)
        for state in (self.committed, self.kept, self.last_time, self.mails, self.rings):
            state.pop(node, None)
