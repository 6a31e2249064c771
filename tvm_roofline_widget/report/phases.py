# MOVED
from .rollup_lines import phases_of as phases_of
