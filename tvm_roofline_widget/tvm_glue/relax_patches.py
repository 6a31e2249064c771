# MOVED
from .patches import quick_tvmscript as quick_tvmscript
from .placeholders import LARGE_BYTES as LARGE_BYTES
from .placeholders import without_large_folds as without_large_folds
