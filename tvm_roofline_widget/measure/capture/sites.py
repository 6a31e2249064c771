# MOVED
from .log_reader import inside as inside
from .run import BatchTotals as BatchTotals
from .run import SiteCalls as SiteCalls
