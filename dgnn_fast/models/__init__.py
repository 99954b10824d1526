"""Thin models made of the parts in `dgnn_fast.nn`."""

from .dgnn_mn import DGNNMN as DGNNMN
from .history_head import HistoryHead as HistoryHead
