"""Build PyTensor graphs of log densities, compile them once per structure, and run NUTS on them.

Modules that need the PyMC stack are imported on first use. The JAX samplers are imported only in the subprocess that
``worker`` starts.
"""
