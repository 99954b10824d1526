"""Modules that own temporal state, and the layers that read it.

A module's state is in its `state_dict()`, and loading one resizes the module. `reset()` forgets
every event, and `grow(num_nodes)` makes room for more nodes. Nodes are numbers from 0, as int32 or
int64. Times are float64 or int64, and `.half()` or `.to(dtype)` never narrows them. In the shapes,
n is the number of rows in a call.
"""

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
