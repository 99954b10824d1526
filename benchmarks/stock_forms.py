"""Other ways to write an op in stock PyTorch, beside the reference's."""

import torch
from torch.nn.functional import scaled_dot_product_attention

from python_tests.reference import ops as reference


def index_reduce(values, index, segments):
    empty = values.new_zeros(segments, values.shape[1])
    return empty.index_reduce(0, index, values, "mean", include_self=False)


def segment_reduce(values, index, segments):
    lengths = torch.bincount(index, minlength=segments)
    ordered = values.index_select(0, index.argsort())
    return torch.segment_reduce(ordered, "mean", lengths=lengths, unsafe=True, initial=0)


def pyg_scatter(values, index, segments):
    from torch_geometric.utils import scatter

    return scatter(values, index, 0, segments, "mean")


def fused_attention(query, mail, count, nodes, positions, scale):
    """The heads share their keys, so they are the queries of one head."""
    mails, mask = reference.mailbox_read(mail, count, nodes, positions)
    mails = mails[:, None]
    mixed = scaled_dot_product_attention(
        query[:, None], mails, mails, mask[:, None, None], scale=scale
    )
    return (mixed[:, 0],)


OTHER_FORMS = {
    "segment_mean": [index_reduce, segment_reduce, pyg_scatter],
    "mailbox_attention": [fused_attention],
}
