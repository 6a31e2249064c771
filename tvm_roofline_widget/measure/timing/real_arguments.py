# MOVED
from .on_device import Intermediates as Intermediates
from .on_device import jobs_for as jobs_for
