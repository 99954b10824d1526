"""Pair history added to a network that knows nothing of it: here the TGN of tgn.py."""

from common import arguments, report
from tgn import TGN

import dgnn_fast

events, options = arguments(__doc__)
report(dgnn_fast.fit(events, model=TGN, history=True, **options))
