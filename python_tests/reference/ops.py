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


def memory_read(message, cell, active, nodes):
    return message[nodes], cell[nodes], active[nodes]


def memory_write(
    message,
    cell,
    active,
    last_time,
    nodes,
    new_hidden,
    new_cell,
    src_rows,
    dst_rows,
    t,
    features,
    frequencies,
    both_ends,
    part,
    parts,
):
    received = {}
    for event, ends in enumerate(zip(src_rows.tolist(), dst_rows.tolist(), strict=True)):
        for own, other in (ends, ends[::-1])[: 1 + both_ends]:
            received.setdefault(int(nodes[own]), []).append((own, other, event))
    for node, rows in received.items():
        if node % parts == part:
            own, others, events = (list(column) for column in zip(*rows, strict=True))
            gaps = (t[events] - last_time[node]).double()
            encoded = (gaps[:, None] * frequencies).cos() * active[node]
            means = torch.cat((new_hidden[others], encoded, features[events]), 1).mean(0)
            message[node], cell[node] = torch.cat((new_hidden[own[0]], means)), new_cell[own[0]]
            active[node], last_time[node] = True, t[events].max()


def adam_step(weights, mean, square, steps, first_grad, second_grad, rate, weight_decay):
    optimizer = torch.optim.AdamW([weights], float(rate), weight_decay=weight_decay, foreach=False)
    moments = {"step": steps.double().cpu(), "exp_avg": mean, "exp_avg_sq": square}
    optimizer.state[weights] = moments
    weights.grad = torch.cat((first_grad.flatten(), second_grad.flatten()))
    optimizer.step()
    steps += 1


def _profile_before(rows, stamps, node, time):
    """Six vectors: last sent and received, usually sent and received, and the senders' last two."""
    return rows[node, int(stamps[node, 0] >= time), :-2].unflatten(0, (6, -1))


def _profile_to_edit(rows, stamps, node, time):
    if stamps[node, 0] < time:
        rows[node, 1] = rows[node, 0]
    stamps[node, 0] = time
    return rows[node, 0].clone() if stamps[node, 1] == time else rows[node, 0]


def _profile_send(rows, stamps, src, dst, time, values):
    for side, node in enumerate((src, dst)):
        row = _profile_to_edit(rows, stamps, node, time)
        vectors = row[:-2].unflatten(0, (6, -1))
        row[side - 2] += 1
        rate = max(0.05, 1 / row[side - 2].item())
        vectors[side] = values
        vectors[2 + side].lerp_(values, rate)
        if side:
            vectors[4:].lerp_(_profile_before(rows, stamps, src, time)[:2], rate)


def edge_profiles_advance(
    rows, stamps, src, dst, time, features, query_src, query_dst, query_time, undirected
):
    out = rows.new_empty(*query_dst.shape, 8 + 4 * features.shape[1])
    queries = [(now, False, row) for row, now in enumerate(query_time.tolist())]
    events = [(now, True, row) for row, now in enumerate(time.tolist())]
    for now, is_event, row in sorted(queries + events):
        if is_event:
            for ends in [(src[row], dst[row]), (dst[row], src[row])][: 1 + undirected]:
                _profile_send(rows, stamps, *ends, now, features[row])
            continue
        source = _profile_before(rows, stamps, query_src[row], now)
        for column, node in enumerate(query_dst[row]):
            candidate = _profile_before(rows, stamps, node, now)
            left, right = source[[0, 1, 0, 2]], candidate[[4, 5, 3, 3]]
            matches = (left * right).sum(1).asinh(), (left - right).square().sum(1).log1p()
            shown = torch.stack(matches, 1).flatten(), source[0], *candidate[[4, 3, 1]]
            out[row, column] = torch.cat(shown)
    return out


def edge_profiles_delete(rows, stamps, nodes, time):
    for node in nodes:
        _profile_to_edit(rows, stamps, node, time).zero_()
        stamps[node, 1] = time


def take_rows(table, index):
    return table[index]


def put_rows(table, index, values):
    for row, value in zip(index, values, strict=True):
        table[row] = value


def neighbor_attention(query, table, src, dst, gaps, frequencies, phases, features, feature_rows):
    extras = features if feature_rows is None else features[feature_rows]
    keys = torch.cat((table[src], torch.cos(gaps[:, None] * frequencies + phases), extras), 1)
    reaches = (dst == torch.arange(len(query), device=dst.device)[:, None])[:, None]
    scores = query @ keys.T / keys.shape[1] ** 0.5
    weights = scores.masked_fill(~reaches, -1e30).softmax(2) * reaches
    return weights @ keys, weights.sum(0).T.detach()
