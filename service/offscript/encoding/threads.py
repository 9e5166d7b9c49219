"""How many threads are worth running, and how urgently."""

import os
import sys
from contextlib import suppress

from joblib import cpu_count

MOST_THREADS = 8
NICENESS = 10


def thread_count() -> int:
    """Within a container's CPU quota, which the machine's count of cores ignores."""
    return min(int(cpu_count()), MOST_THREADS)


def give_way() -> None:
    """Let requests and the stages go ahead of this thread. Only on Linux has a thread its own niceness."""
    if sys.platform == "linux":
        # A sandbox may forbid it.
        with suppress(OSError):
            os.nice(NICENESS)
