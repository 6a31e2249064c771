# MOVED
from .callees import saved_closure as saved_closure
