"""How many threads are worth running."""

from joblib import cpu_count

MOST_THREADS = 8


def thread_count() -> int:
    """Within a container's CPU quota, which the machine's count of cores ignores."""
    return min(int(cpu_count()), MOST_THREADS)
