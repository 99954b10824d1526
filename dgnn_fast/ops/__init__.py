"""Functions on tensors, each backed by a `torch.ops.dgnn_fast` op."""

from ._library import build_info as build_info
from ._library import check_indices as check_indices
from .attention import mailbox_attention as mailbox_attention
from .dense import linear as linear
from .gru import gru_gates as gru_gates
from .gru import wide_cosine as wide_cosine
from .mailbox import mailbox_push as mailbox_push
from .mailbox import mailbox_read as mailbox_read
from .mailbox import propagate as propagate
from .memory import lstm_gates as lstm_gates
from .neighbors import neighbors_delete_edges as neighbors_delete_edges
from .neighbors import neighbors_delete_nodes as neighbors_delete_nodes
from .neighbors import neighbors_push as neighbors_push
from .neighbors import neighbors_read as neighbors_read
from .pair_history import PairHistoryState as PairHistoryState
from .pair_history import pair_history_advance as pair_history_advance
from .pair_history import pair_history_check as pair_history_check
from .pair_history import pair_history_delete as pair_history_delete
from .pair_history import pair_history_grow as pair_history_grow
from .pair_history import pair_history_query as pair_history_query
from .pair_history import pair_history_reserve as pair_history_reserve
from .pair_history import pair_history_state as pair_history_state
from .pair_history import pair_history_update as pair_history_update
from .pairs import pair_logits as pair_logits
from .segment import distinct as distinct
from .segment import segment_mean as segment_mean
