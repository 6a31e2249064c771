# MOVED
from .saved_builds import exported_build as exported_build
from .saved_builds import exported_tir as exported_tir
from .saved_builds import found_build as found_build
