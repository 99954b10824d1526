"""The ring ops in plain Python and PyTorch."""

import math


def ring(events, node, size, time, unit):
    """(partner, sent, time) of the node's latest entries before `time`, and their codes."""
    entries = []
    for src, dst, t in events:
        entries += [(dst, True, t)] * (src == node) + [(src, False, t)] * (dst == node)
    entries = entries[::-1][:size]
    powers = [min(int(math.log2(1 + (time - t) / unit)), 23) for *_, t in entries]
    return entries, [2 * power + entry[1] for power, entry in zip(powers, entries, strict=True)]


def ring_attention(table, ids, codes, place_bias, code_bias):
    scores = (place_bias + code_bias[codes.long()]).masked_fill(ids[..., None] < 0, -1e4)
    weights = (scores.softmax(1) * (ids[..., None] >= 0)).mT
    return weights @ table[ids.long().clamp(min=0)], weights


def sparse_adagrad(table, squares, ids, grads, weights, rate, epsilon):
    for node in ids[ids >= 0].unique():
        gradient = ((ids == node) * weights).sum(1) @ grads
        squares[node] = (squares[node] or epsilon) + gradient.square().mean()
        table[node] -= rate * gradient / squares[node].sqrt()
