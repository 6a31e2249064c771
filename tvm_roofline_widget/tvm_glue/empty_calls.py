# MOVED
from .watched_vm import EmptyCall as EmptyCall
from .watched_vm import EmptyCalls as EmptyCalls
