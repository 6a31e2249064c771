# MOVED
from .changes import RowTurns as RowTurns
from .changes import compare_interleaved as compare_interleaved
