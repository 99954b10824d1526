"""Thin models made of the parts in `dgnn_fast.nn`."""

from .apan import APAN as APAN
from .base import Batch as Batch
from .base import StreamModel as StreamModel
from .dedgcn import DEDGCN as DEDGCN
from .dgnn_mn import DGNNMN as DGNNMN
from .embedding import EmbeddingModel as EmbeddingModel
from .history_head import HistoryHead as HistoryHead
from .online_dgnn_mn import OnlineDGNNMN as OnlineDGNNMN
from .tgn import TGN as TGN
