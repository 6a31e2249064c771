"""`%%roofline` and `%roofline`, for IPython."""
