"""For `make demo` and `make test`: where no CPU runtime works, add Intel's to this environment."""

import subprocess

from kernels_cl.runtime import intel
from kernels_cl.runtime.discovery import attempts, remedy


def main() -> None:
    """It doesn't stop `make`: a GPU may do, and what comes next says if nothing does."""
    tried = [each for each in attempts(fresh=True) if each.kind == "cpu"]
    if any(each.found for each in tried):
        return
    for each in tried:
        print(f"On {each.label}, {each.failure}.")
    if intel.OFFERED and intel.library() is None:
        print(f"No CPU runtime works, so this environment gets {intel.DESCRIPTION}.", flush=True)
        subprocess.run([*intel.INSTALL, "--quiet"], check=False)
    else:
        print(f"No CPU runtime works.\n{remedy()}")


if __name__ == "__main__":
    main()
