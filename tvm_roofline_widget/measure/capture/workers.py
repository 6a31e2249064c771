# MOVED
from .unseen import watching_workers as watching_workers
