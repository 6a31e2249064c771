# MOVED
from .findings import Suggestion as Suggestion
