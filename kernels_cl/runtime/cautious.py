"""Source for drivers that the tests haven't run on, without what is known to trip one up.

Each rewrite keeps the meaning. Tested drivers get the source that was tuned on them.
"""

import re

_REWRITES = {
    # Mesa 22.3 aborts on a loop's hint before `do`.
    r"NO_UNROLL do\b": "do",
    # It also misses the top bit of a mask that was widened to 64 bits.
    r"(CONVERT\(mask, SIGNED\)) \?": r"\1 != (VECTOR(SIGNED))(0) ?",
}


def cautious(source: str) -> str:
    for pattern, replacement in _REWRITES.items():
        source = re.sub(pattern, replacement, source)
    return source
