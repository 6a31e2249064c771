# MOVED
from .targets import compiling_for as compiling_for
