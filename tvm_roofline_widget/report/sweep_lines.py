# MOVED
from .rollup_lines import FIGURES as FIGURES
from .rollup_lines import sweep_lines as sweep_lines
