"""The versions that determine a result: each stage's physics version, and the installed packages."""

import platform
from functools import cache
from importlib.metadata import version

STAGE_VERSIONS = {"patch": 1, "simulation": 2, "map": 2, "view": 2, "clean": 3, "measure": 4}
"""Part of each stage's cache key: increment one when its stage's output changes. See also `Cleaner.version`."""

PHYSICS_VERSION = ".".join(map(str, STAGE_VERSIONS.values()))

_PACKAGES = ("fgsweep", "numpy", "scipy", "scikit-learn", "pyccl", "healpy", "pygdsm", "katbeam", "astropy", "zarr")


@cache
def get_provenance() -> dict[str, str]:
    """Return the physics version, and the versions of Python and of each package that affects the results."""
    packages = {name: version(name) for name in _PACKAGES}
    return {"physics": PHYSICS_VERSION, "python": platform.python_version(), **packages}
