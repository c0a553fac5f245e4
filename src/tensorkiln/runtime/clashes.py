"""A quick look for the originals in the folder that we are installed in.

pip lets two distributions own the same files, and says nothing when one overwrites or removes the other's.
"""

import os
import re
import warnings

# The local part of a stand-in's version.
STAND_IN_MARK = "+tensorkiln"
# The originals and their builds for particular hardware, but not libraries such as mxnet-model-server.
ORIGINAL_NAME = r"(?:megengine(?:lite)?|mxnet)(?:[-_](?:cu\d+(?:mkl)?|mkl|native|noavx|tensorrt[-_]cu\d+))?"


def originals_in(folder: str) -> list[str]:
    """The names and versions of the originals that are installed in `folder`."""
    try:
        entries = os.listdir(folder)
    except OSError:
        return []
    likely = [entry for entry in entries if entry.lower().startswith(("megengine", "mxnet")) and "-" in entry]
    found = [re.fullmatch(rf"({ORIGINAL_NAME})-(\d.*)\.(?:dist|egg)-info", entry, re.I) for entry in likely]
    return sorted(f"{match[1]} {match[2]}" for match in found if match and STAND_IN_MARK not in match[2])


def warn_of_originals(folder: str) -> None:
    if found := originals_in(folder):
        warnings.warn(
            f"{' and '.join(found)} and Tensorkiln are installed in {folder}, where they overwrite each "
            "other's files. Run `tensorkiln doctor` for the repair.",
            RuntimeWarning,
            stacklevel=2,
        )
