# MOVED
from .device_arguments import refuse_blind_run as refuse_blind_run
from .device_arguments import stays_on_the_gpu as stays_on_the_gpu
