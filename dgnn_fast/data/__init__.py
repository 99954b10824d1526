"""Files and frames in; events, snapshots, splits and negatives out. Does not import torch."""

from dgnn_fast.data.clock import Clock as Clock
from dgnn_fast.data.encoder import FeatureEncoder as FeatureEncoder
from dgnn_fast.data.events import Events as Events
from dgnn_fast.data.features import FeatureTable as FeatureTable
from dgnn_fast.data.ids import NodeIds as NodeIds
from dgnn_fast.data.read import read_events as read_events
from dgnn_fast.data.read.options import ReadOptions as ReadOptions
from dgnn_fast.data.read.reader import Pairs as Pairs
from dgnn_fast.data.read.reader import read_pairs as read_pairs
