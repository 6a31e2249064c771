# MOVED
from .schema import read_text as read_text
