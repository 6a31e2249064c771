# MOVED
from .earlier_handles import registered_handles as registered_handles
