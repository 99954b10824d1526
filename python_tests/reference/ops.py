"""The stream ops in plain PyTorch: the tests' oracle and the benchmarks' baseline."""

import torch


def segment_mean(values, index, num_segments):
    sums = values.new_zeros(num_segments, values.shape[1]).index_add_(0, index, values)
    return sums.div_(torch.bincount(index, minlength=num_segments).clamp_(min=1)[:, None])


def _ring_writes(count, nodes, slots):
    """Counts the writes; gives the rows that outlast the call, and their flat places."""
    ordered, order = nodes.sort(stable=True)
    found, group, sizes = ordered.unique_consecutive(return_inverse=True, return_counts=True)
    later = sizes.cumsum(0)[group] - torch.arange(1, len(nodes) + 1, device=nodes.device)
    count.index_add_(0, found, sizes)
    lasting = (later < slots).nonzero()[:, 0]
    places = ordered * slots + (count[ordered] - 1 - later) % max(slots, 1)
    return order[lasting], places[lasting]


def mailbox_push(mail, mail_time, count, nodes, values, t):
    rows, places = _ring_writes(count, nodes, mail.shape[1])
    mail.flatten(0, 1).index_copy_(0, places, values.index_select(0, rows))
    mail_time.flatten().index_copy_(0, places, t[rows])


def _newest_first(count, nodes, slots):
    writes = count[nodes][:, None] - 1 - torch.arange(slots, device=nodes.device)
    return nodes[:, None] * slots + writes % max(slots, 1), writes >= 0


def mailbox_read(mail, count, nodes, positions=None):
    places, mask = _newest_first(count, nodes, mail.shape[1])
    mails = mail.flatten(0, 1).index_select(0, places.flatten()).view(*mask.shape, mail.shape[2])
    if positions is not None:
        mails += positions
    return mails.mul_(mask[..., None]), mask


def neighbors_push(neighbors, neighbor_time, count, src, dst, t):
    own, other = torch.stack((src, dst), 1).flatten(), torch.stack((dst, src), 1).flatten()
    rows, places = _ring_writes(count, own, neighbors.shape[1])
    neighbors.flatten().index_copy_(0, places, other[rows])
    neighbor_time.flatten().index_copy_(0, places, t[rows // 2])


def neighbors_read(neighbors, neighbor_time, count, deleted_at, nodes):
    places, _ = _newest_first(count, nodes, neighbors.shape[1])
    ids, times = neighbors.flatten()[places], neighbor_time.flatten()[places]
    live = (ids >= 0) & (times > deleted_at[ids])
    return ids.where(live, -1), times * live


def _carry(receivers, senders, sums, newest):
    """Adds up rows by receiver, as a sparse product so that no row is copied for each edge."""
    ordered, order = receivers.sort()
    nodes, group, sizes = ordered.unique_consecutive(return_inverse=True, return_counts=True)
    senders = senders[order]
    totals = torch.nn.functional.embedding_bag(senders, sums, sizes.cumsum(0) - sizes, mode="sum")
    stamps = newest.new_empty(len(nodes))
    stamps.scatter_reduce_(0, group, newest[senders], "amax", include_self=False)
    return nodes, totals, stamps


def propagate(
    mail, mail_time, count, neighbors, neighbor_time, deleted_at, src, dst, values, t, hops, decay
):
    events = torch.arange(len(src), device=src.device)
    counted = torch.cat((values, values.new_ones(len(values), 1)), 1)
    levels = [_carry(torch.cat((src, dst)), events.repeat(2), counted, t)]
    for _ in range(hops):
        nodes, sums, newest = levels[-1]
        ids = neighbors[nodes]
        senders, slots = ((ids >= 0) & (neighbor_time[nodes] > deleted_at[ids])).nonzero().T
        levels.append(_carry(ids[senders, slots], senders, sums, newest))
        if decay != 1:
            levels[-1][1][:, :-1] *= decay
    nodes, sums, newest = map(torch.cat, zip(*levels, strict=True))
    nodes, sums, newest = _carry(nodes, torch.arange(len(nodes), device=src.device), sums, newest)
    places = nodes * mail.shape[1] + count[nodes] % mail.shape[1]
    mail.flatten(0, 1).index_copy_(0, places, sums[:, :-1] / sums[:, -1:])
    mail_time.flatten().index_copy_(0, places, newest)
    count[nodes] += 1


def mailbox_attention(query, mail, count, nodes, positions, scale, kept=None):
    """`kept` [n, heads, slots] multiplies the weights, as dropout does."""
    mails, mask = mailbox_read(mail, count, nodes, positions)
    scores = (query @ mails.transpose(1, 2) * scale).masked_fill(~mask[:, None], -1e30)
    weights = scores.softmax(-1) * mask[:, None]
    if kept is not None:
        weights = weights * kept
    return weights @ mails, weights


def lstm_gates(gates, cell, active=None):
    entry, forget, candidate, output = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.tanh()
    on = 1 if active is None else active[:, None]
    return output.sigmoid() * cell.tanh() * on, cell * on


def pair_logits(sides, src, dst, weight, bias):
    left, right = sides.chunk(2, 1)
    return (left[src][:, None] + right[dst]).relu() @ weight + bias
