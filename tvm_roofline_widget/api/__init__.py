"""The public functions and classes. They import `pipeline` on use, so `load` needs no TVM."""
