"""Intel's CPU runtime from PyPI: the extra `clplan[intel]`."""

import platform
import shlex
import sys
from importlib import metadata

OFFERED = sys.platform == "linux" and platform.machine() == "x86_64"
PACKAGES = ("intel-opencl-rt", "intel-cmplr-lib-rt")
INSTALL = (sys.executable, "-m", "pip", "install", *PACKAGES)
"""The extra's packages by name. clplan isn't on PyPI, and the user may have no clone."""
DESCRIPTION = "clplan[intel], Intel's CPU runtime, which is proprietary and takes 900 MB"


def library() -> str | None:
    """Its driver, if the extra is installed. The .icd file that comes with it has a wrong path."""
    try:
        files = [file for name in PACKAGES for file in metadata.files(name) or ()]
    except metadata.PackageNotFoundError:
        return None
    return next((str(file.locate()) for file in files if file.name == "libintelocl.so"), None)


def advice() -> str:
    if library() is None:
        return f"Add {DESCRIPTION}:\n{shlex.join(INSTALL)}"
    return (
        "clplan[intel] is installed. It isn't loaded where OCL_ICD_VENDORS is set, or where the "
        "program asks pyopencl for a device before it calls pl.devices()."
    )
