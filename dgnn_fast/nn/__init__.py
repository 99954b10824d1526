"""Modules that own temporal state, and the layers that read it."""

from .encodings import TimeEncoder as TimeEncoder
from .evolving_gcn import EvolvingGCN as EvolvingGCN
from .fresh_ring import FreshRing as FreshRing
from .graph_window import Graph as Graph
from .graph_window import GraphWindow as GraphWindow
from .layers import MLP as MLP
from .layers import Linear as Linear
from .layers import MailAttention as MailAttention
from .layers import PairScorer as PairScorer
from .mailbox import Mailbox as Mailbox
from .memory import Memory as Memory
from .neighbors import RecentNeighbors as RecentNeighbors
from .node_features import NodeFeatures as NodeFeatures
from .pair_history import PairHistory as PairHistory
