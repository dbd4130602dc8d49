"""Compiles kernels into the store, in child processes: threads don't speed builds up."""

import os
import pickle
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from subprocess import Popen
from typing import Any

import numpy as np
import pyopencl as cl

from costmodels import PlannerError
from kernels_cl.kernel import Launch
from kernels_cl.runtime.environment import start_module
from kernels_cl.runtime.probe import address_of, device_at
from kernels_cl.runtime.session import Session

_MAX_WORKERS = 16
_BUILDS_PER_WORKER = 2
"""Starting a worker costs about as much as a build."""


@dataclass(frozen=True)
class Build:
    """A small launch of the kernel to compile, with the sizes of its buffers."""

    launch: Launch
    buffer_bytes: Mapping[str, int]


def compile_ahead(session: Session, builds: Sequence[Build]) -> Iterator[tuple[Build, str | None]]:
    """Yields each build as it ends, with the reason if it failed."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    workers = min(cores, _MAX_WORKERS, -(-len(builds) // _BUILDS_PER_WORKER))
    address, children = address_of(session.queue.device), dict[int, "Popen[bytes]"]()

    def built(build: Build) -> tuple[Build, str | None]:
        """Each thread has a child of its own, so a crash is put down to one build."""
        if (thread := threading.get_ident()) not in children:
            children[thread] = start_module(__name__, *address, keep_errors=False)
        child: Any = children[thread]
        try:
            pickle.dump((session.info, build), child.stdin)
            child.stdin.flush()
            return build, pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _end(children.pop(thread))
            return build, "The compiler or the first launch ended the process."

    pool = ThreadPoolExecutor(workers)
    try:
        yield from (each.result() for each in as_completed(pool.submit(built, x) for x in builds))
    finally:
        pool.shutdown(cancel_futures=True)
        for child in children.values():
            _end(child)


def _end(child: "Popen[bytes]") -> None:
    child.kill()
    child.communicate()


def _main() -> None:
    # Compilers print to standard output, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    context = cl.Context([device_at(*sys.argv[1:])])
    main_queue = cl.CommandQueue(context)
    while True:
        info, build = pickle.load(sys.stdin.buffer)
        session = Session(info, main_queue)
        failure = None
        try:
            sizes = build.buffer_bytes
            buffers = {name: session.upload(np.zeros(sizes[name], np.uint8)) for name in sizes}
            session.bind(build.launch, buffers).enqueue(main_queue)
            session.save_binaries()
        except (PlannerError, cl.Error) as error:
            failure = str(error)
        pickle.dump(failure, replies)
        replies.flush()


if __name__ == "__main__":
    _main()
