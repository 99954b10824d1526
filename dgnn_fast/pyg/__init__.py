"""Drop-in replacements for the classes of `torch_geometric.nn.models.tgn`. PyG is not needed."""

from .attention import GraphAttentionEmbedding as GraphAttentionEmbedding
from .attention import TransformerConv as TransformerConv
from .layers import IdentityMessage as IdentityMessage
from .layers import LastAggregator as LastAggregator
from .layers import MeanAggregator as MeanAggregator
from .layers import TimeEncoder as TimeEncoder
from .loader import LastNeighborLoader as LastNeighborLoader
from .memory import TGNMemory as TGNMemory
