import dataclasses
import functools

from tests import llama
from tests.llama import SMALL
from tests.llama import Server as Server
from tvm_roofline_widget.tvm_glue.patches import quick_tvmscript


@functools.cache
def exported(config=SMALL):
    """A Llama's module and weights, made once."""
    with quick_tvmscript():
        return llama.llama(config)


def one_layer():
    return exported(dataclasses.replace(SMALL, layers=1))
