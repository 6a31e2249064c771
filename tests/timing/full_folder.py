"""Profiles with a limit on the size of files, which fails writes as a full disk does."""

import os
import resource
import signal
import sys

import tvm_roofline_widget as rl
from tests.models import QUICK, Lookup

# Python would not notice that a cached module was cut short.
sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for limit in (20_000, 0):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        rl.profile(Lookup, **QUICK)
    except rl.RooflineError as error:
        print(error)
