"""Thin models made of the parts in `dgnn_fast.nn`."""

from .dedgcn import DEDGCN as DEDGCN
from .dgnn_mn import DGNNMN as DGNNMN
from .history_head import HistoryHead as HistoryHead
