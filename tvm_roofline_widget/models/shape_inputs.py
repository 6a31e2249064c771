# MOVED
from .signatures import shape_inputs as shape_inputs
