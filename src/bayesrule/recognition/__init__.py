"""Read a user's ``pm.Model``, and find its posterior by conjugacy or by numerical integration.

Only ``entry`` and ``errors`` do not import PyMC. The other modules are imported by the first call of ``from_pymc``.
"""
