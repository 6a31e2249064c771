# MOVED
from ...tvm_glue.connection import ConnectionLostError as ConnectionLostError
