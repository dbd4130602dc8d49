"""Compiles kernels into the store, in child processes: threads don't speed builds up."""

import os
import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
import pyopencl as cl

from costmodels import PlannerError
from kernels_cl.runtime.child_compiler import Build, ChildCompiler
from kernels_cl.runtime.probe import device_at
from kernels_cl.runtime.session import Session

_MAX_WORKERS = 16
_BUILDS_PER_WORKER = 2
"""Starting a worker costs about as much as a build."""


def compile_ahead(session: Session, builds: Sequence[Build]) -> Iterator[tuple[Build, str | None]]:
    """Yields each build as it ends, with the reason if it failed."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    workers = min(cores, _MAX_WORKERS, -(-len(builds) // _BUILDS_PER_WORKER))
    children = dict[int, ChildCompiler]()

    def built(build: Build) -> tuple[Build, str | None]:
        child = children.setdefault(threading.get_ident(), ChildCompiler(session.queue.device))
        return build, child.failure_of(build, session.info)

    pool = ThreadPoolExecutor(workers)
    try:
        yield from (each.result() for each in as_completed(pool.submit(built, x) for x in builds))
    finally:
        pool.shutdown(cancel_futures=True)
        for child in children.values():
            child.end()


def _main() -> None:
    # Compilers print to standard output, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    context = cl.Context([device_at(*sys.argv[1:])])
    main_queue = cl.CommandQueue(context)
    while True:
        info, build = pickle.load(sys.stdin.buffer)
        session = Session(info, main_queue, is_child=True)
        failure = None
        try:
            sizes = build.buffer_bytes or {}
            buffers = {name: session.upload(np.zeros(sizes[name], np.uint8)) for name in sizes}
            bound = session.bind(build.launch, buffers)
            if build.buffer_bytes is not None:
                bound.enqueue(main_queue)
            session.save_binaries()
        except (PlannerError, cl.Error) as error:
            failure = str(error)
        pickle.dump(failure, replies)
        replies.flush()


if __name__ == "__main__":
    _main()
