"""The process of the `matfuse` command, from its first import to its exit."""

import atexit
import gc
import os
import sys


def command() -> None:
    gc.disable()  # imports make no garbage; `take_over_process` turns the collector on again
    statuses: list[int] = []
    # The first exit handler runs last, so this would cut off an earlier one, such as a coverage tool's.
    if getattr(atexit, "_ncallbacks", lambda: 1)() == 0:
        atexit.register(_exit_without_teardown, statuses)
    from matfuse.cli import main

    statuses.append(main())
    sys.exit(statuses[0])


def _exit_without_teardown(statuses: list[int]) -> None:
    """Threads have ended and all other handlers have run. Python would now free each module and object."""
    if statuses == [0]:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


if __name__ == "__main__":
    command()
