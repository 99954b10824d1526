"""Functions on tensors, each backed by a `torch.ops.dgnn_fast` op.

Each has a CPU kernel and a CUDA kernel, with two exceptions: the `pair_history_*` functions run on
the CPU only, and on CUDA `linear` uses torch's own product. No CUDA kernel has been run on a GPU.

In the shapes, n is the number of rows in a call. Unless a function says otherwise:

- Values are float32, float64, bfloat16 or float16, with one dtype in a call.
- Indices are int32 or int64. A negative index is an error.
- Times are float64 or int64, like those of the state. float32 is refused.
- State must be contiguous and carries no gradient. Other inputs may have any strides.
- A bad shape, dtype or device raises `ValueError` before any write. A bad index raises `IndexError`
  on a CPU; on CUDA the call writes nothing, and `check_indices` raises.
"""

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
from .neighbor_attention import neighbor_attention as neighbor_attention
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
from .ring import ring_attention as ring_attention
from .segment import distinct as distinct
from .segment import segment_mean as segment_mean
from .sparse import sparse_adagrad as sparse_adagrad
from .unit_rows import unit_rows as unit_rows
