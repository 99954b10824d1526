"""Files and frames as tables, a role for each column, and events from those."""

from dgnn_fast.data.read.reader import read_events as read_events
