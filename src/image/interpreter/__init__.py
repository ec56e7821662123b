"""The code interpreter of the `code-interpreter-v1` template: E2B's routes, over Jupyter kernels.

It is a package, `paddock_interpreter`, so that none of its modules hides one of the user's in a kernel.
"""
