"""The kernels that measure roofs, and how they are run and sampled."""
