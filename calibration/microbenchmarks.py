"""One microbenchmark for each figure of a device."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from calibration.timing import Run, burst, measure
from calibration.workbench import runner
from costmodels import DeviceInfo
from costmodels.profile import Curve, Drift, Figures, HostOverheads
from kernels_cl.generated.speeds import Speeds
from kernels_cl.kernel import Launch
from kernels_cl.microkernels import BUFFERS, Microkernels
from kernels_cl.operand import Operand
from kernels_cl.runtime.child_compiler import Build
from kernels_cl.runtime.executable import FORK, Executable, Route
from kernels_cl.runtime.flags import Flags
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.session import Session

_REVISION = 2
"""Raise it when a figure is added or changes its meaning, to have them measured again."""
_STEADY_S = 0.004
"""How long a launch must last for its overheads not to matter."""
_STREAM = 50
_OVERHEAD_ROUNDS = 5
_QUIET = 0.25
_QUEUES = 8
_MISCOUNT = 1.7
_PAGE_BYTES = 4096


def builds(device: DeviceInfo) -> list[Build]:
    kernels = Microkernels(device)
    launches = [kernels.arithmetic(kind, 1, 1) for kind in kernels.arithmetics]
    launches.append(kernels.stream(kernels.small_bytes // 2, 1)[0])
    sizes = dict.fromkeys(BUFFERS, kernels.small_bytes)
    return [Build(launch, sizes) for launch in launches]


def reference_build(device: DeviceInfo) -> Build:
    speeds = _reference(device)
    return Build(speeds.launch(speeds.only, 1), {"out": speeds.out_bytes})


def _reference(device: DeviceInfo) -> Speeds:
    return Speeds(device, "float32", "gelu")


def version(device: DeviceInfo) -> str:
    return " ".join([*(build.launch.kernel.key for build in builds(device)), str(_REVISION)])


class Microbenchmarks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._units = session.info.compute_units
        self._kernels = Microkernels(session.info)
        values = np.full(self._kernels.small_bytes // 4, 0.5, np.float32)
        self._buffers = {name: session.upload(values) for name in BUFFERS}
        self._streamed: list[dict[str, cl.Buffer]] = []
        """A kernel doesn't keep its arguments alive."""
        self._rounds: dict[str, int] = {}
        self._overhead_rounds: list[list[float]] = []

    def figures(self, advance: Callable[[], None]) -> Figures:
        """`advance` is called four times on the way."""
        peak_gflops = {kind: self._peak_gflops(kind) for kind in self._kernels.arithmetics}
        threads = self._threads()
        advance()
        for _ in range(_OVERHEAD_ROUNDS):
            self.time_overheads()
        overheads = self.overheads()
        advance()
        bandwidth = self._bandwidth(1e-9 * overheads["roundtrip_ns"])
        advance()
        upload, download = self._transfers()
        advance()
        return Figures(
            **overheads,
            threads=threads,
            queues=self._queues(),
            peak_gflops=peak_gflops,
            bandwidth=bandwidth,
            upload=upload,
            download=download,
            measured_with=version(self._session.info),
        )

    def units(self) -> int:
        """How many groups of arithmetic a GPU really runs at once. Near the reported number, that
        is it: a clock that falls under load, or a group that leaves gaps, explains the rest."""
        if self._session.info.kind == "cpu":
            return self._units
        many, rounds = 4 * self._units, self._lasting_rounds("float32", 1)
        runs = [self._runner([self._kernels.arithmetic("float32", n, rounds)]) for n in (1, many)]
        empty_s, one_s, many_s = measure([self._runner([self._kernels.empty()]), *runs])
        found = many * max(one_s - empty_s, one_s / 2) / max(many_s - empty_s, many_s / 2)
        if not math.isfinite(found) or 1 / _MISCOUNT < found / self._units < _MISCOUNT:
            return self._units
        whole = (n for n in range(1, many + 1) if not (self._units % n and n % self._units))
        nearest = min(whole, key=lambda n: abs(n - found))
        return nearest if abs(nearest - found) < found / 5 else max(1, round(found))

    def pulse(self) -> tuple[float, float]:
        """The time of a fixed load on every unit, and the CPUs that this process got meanwhile."""
        run = self._runner([self._arithmetic("float32", self._units)])
        run()
        cpu, wall = time.process_time(), time.perf_counter()
        for _ in range(4):
            run()
        wall = time.perf_counter() - wall
        return wall, (time.process_time() - cpu) / wall

    @property
    def empty_run(self) -> Run:
        return self._overhead_runs[0]

    def time_overheads(self) -> None:
        """After a pause, a GPU's first few dozen roundtrips take a sixth longer. The gap between
        launches would get the same error, and a program would add it up. So streams go first."""
        burst(self._overhead_runs[2], 0)
        overheads_s = measure(self._overhead_runs, rounds=1)
        loads_s = measure([run for run, _ in self._reference_loads], rounds=1, burst_s=0.001)
        self._overhead_rounds.append(loads_s + overheads_s)

    def overheads(self) -> dict[str, Any]:
        """They drift with the host's load, so differences are taken within a round.

        Waiting depends on sleeping threads, and there the typical round counts. What the host
        alone does is only ever slowed, and there a round on a quiet host does.
        """
        rounds = 1e9 * np.transpose(self._overhead_rounds)
        computing, streaming, one, called, many, one_short, many_short, checks, *more = rounds
        (_, calls), (_, size_bytes) = self._reference_loads
        flagged, two, two_forked, all_in_turn, all_forked = more
        # Each further queue waits for the fork and is waited for, and the join waits for it.
        further = float(np.median((all_forked - all_in_turn) - (two_forked - two)))
        event = max(0.0, further) / (_QUEUES - 2) / 3
        dispatch = max(0.0, float(np.quantile(many - one, _QUIET))) / _STREAM
        gap = float(np.median((many_short - one_short) / _STREAM - (one_short - one)))
        call = float(np.quantile(checks, _QUIET)) / _STREAM
        # A CPU's threads sleep more deeply during the checks, which only an empty launch feels.
        if self._session.info.kind != "cpu":
            call = max(call, float(np.median(called - one)))
        return {
            "dispatch_ns": dispatch,
            "roundtrip_ns": float(np.median(one)),
            "launch_gap_ns": min(max(gap, 0.0), dispatch),
            "call_ns": call,
            "fork_ns": max(0.0, float(np.median(two_forked - two)) - 3 * event),
            "event_ns": event,
            "flags_ns": max(0.0, float(np.median(flagged - called))),
            "reference_rate": calls / float(np.median(np.maximum(computing - one, computing / 4))),
            "reference_bw": size_bytes
            / float(np.median(np.maximum(streaming - one, streaming / 4))),
        }

    def drift_from(self, then: Figures) -> Drift:
        """Over all the times that the overheads were timed."""
        now = self.overheads()
        return Drift(
            HostOverheads(*(now[name] for name in HostOverheads._fields)),
            now["reference_rate"] / (then.reference_rate or now["reference_rate"]),
            now["reference_bw"] / (then.reference_bw or then.bandwidth.y[-1]),
        )

    def _runner(self, launches: Sequence[Launch], **buffers: cl.Buffer) -> Run:
        bound = [self._session.bind(launch, self._buffers | buffers) for launch in launches]
        return runner(self._session, bound)

    def _steady_rounds(self, kind: str) -> int:
        if kind not in self._rounds:
            self._rounds[kind] = self._lasting_rounds(kind, self._units)
        return self._rounds[kind]

    def _lasting_rounds(self, kind: str, groups: int) -> int:
        rounds = 16
        while 2 * rounds <= (self._session.info.most_turns or 2**28):
            run = self._runner([self._kernels.arithmetic(kind, groups, rounds)])
            run()
            if burst(run, 0) > _STEADY_S / 2:
                break
            rounds *= 2
        return rounds

    def _arithmetic(self, kind: str, groups: int) -> Launch:
        return self._kernels.arithmetic(kind, groups, self._steady_rounds(kind))

    def _peak_gflops(self, kind: str) -> float:
        groups = 2 * self._units
        (seconds,) = measure([self._runner([self._arithmetic(kind, groups)])], rounds=12)
        flops = self._kernels.arithmetic_flops(kind, groups, self._steady_rounds(kind))
        return flops / seconds / 1e9

    def _threads(self) -> int:
        """The speed of all units over that of one. Hyperthreads and CPU quotas lower it."""
        runs = [self._runner([self._arithmetic("float32", n)]) for n in (1, self._units)]
        one_s, all_s = measure(runs, rounds=10)
        share = one_s / all_s
        return self._units if share > 0.85 else max(1, round(self._units * share))

    def _queues(self) -> int:
        """The speed of launches of one group, on a queue each, over that on one queue."""
        count = min(_QUEUES, self._units)
        in_turn_s, forked_s = measure(self._forked(self._arithmetic("float32", 1), count), rounds=3)
        share = in_turn_s / forked_s / count
        return count if share > 0.75 else max(1, int(count * share))

    def _forked(self, launch: Launch, count: int) -> list[Run]:
        """Copies of a launch on one queue, and on a queue each."""
        routes = [Route(queue, (FORK,) * (queue > 0)) for queue in range(count)]
        call = Executable(
            self._session, [launch] * count, self._buffers, {}, {}, routes, range(1, count)
        )
        finish = self._session.queue.finish

        def run(part: slice | None) -> None:
            call.run((), part)
            finish()

        return [partial(run, slice(count)), partial(run, None)]

    @cached_property
    def _overhead_runs(self) -> list[Run]:
        """In the order in which `overheads` names them."""
        empty = self._kernels.empty()
        short = self._kernels.arithmetic(
            "float32", self._units, self._steady_rounds("float32") // 64
        )
        finish = self._session.queue.finish
        call, checks = self._call(empty, launched=True), self._call(empty, launched=False)
        flags = Flags(self._session, 1, threading.RLock())

        def flagged() -> None:
            flags.issue((), reported=True)
            call()
            flags.report()
            finish()

        return [
            self._runner([empty]),
            lambda: (call(), finish()),
            self._stream(empty),
            *(self._runner([short] * n) for n in (1, 1 + _STREAM)),
            lambda: [checks() for _ in range(_STREAM)],
            flagged,
            *self._forked(empty, 2),
            *self._forked(empty, _QUEUES),
        ]

    def _call(self, launch: Launch, launched: bool) -> Run:
        """As a plan makes it, on two inputs and an output, and without the wait."""
        operand = Operand.dense("float32", (1,))
        others = {name: self._buffers[name] for name in ("bias", "residual")}
        inputs, outputs = {"a": operand, "b": operand}, {"out": operand}
        call = Executable(self._session, [launch], others, inputs, outputs)
        if not launched:
            call.launches.clear()
        a, b, out = map(call.allocate, call.inputs + call.outputs)
        return lambda: call.call((a, b), (out,))

    def _stream(self, empty: Launch) -> Run:
        """Each launch has buffers of its own, as in a program. The same ones dispatch faster."""
        session, nothing = self._session, np.zeros(1, np.float32)
        self._streamed = [
            {name: session.upload(nothing) for name in BUFFERS} for _ in range(1 + _STREAM)
        ]
        return runner(session, [session.bind(empty, buffers) for buffers in self._streamed])

    @cached_property
    def _data(self) -> cl.Buffer:
        info = self._session.info
        size_bytes = min(2**29, info.max_buffer_bytes, info.memory_bytes // 8) // 4 * 4
        data = self._session.buffer(size_bytes)
        cl.enqueue_fill_buffer(self._session.queue, data, np.ones(1, np.float32), 0, size_bytes)
        return data

    @cached_property
    def _reference_loads(self) -> list[tuple[Run, float]]:
        """Calls of a function with their number, and a read from memory with its bytes.

        Other work on a core slows a mix of instructions as it does real kernels, and plain
        multiply-adds far less.
        """
        speeds, rounds = _reference(self._session.info), 1
        self._mixed = self._session.buffer(speeds.out_bytes)
        self._runner([speeds.launch(speeds.only, 0)], out=self._mixed)()
        while True:
            run = self._runner([speeds.launch(speeds.only, rounds)], out=self._mixed)
            if rounds > 2**24 or burst(run, 0) > _STEADY_S / 4:
                break
            rounds *= 2
        calls = rounds * speeds.calls_per_round * self._units
        stream, size_bytes = self._kernels.stream(self._data.size, 1)
        (streaming := self._runner([stream], a=self._data))()  # A driver may compile at the first.
        return [(run, calls), (streaming, size_bytes)]

    def _bandwidth(self, roundtrip_s: float) -> Curve:
        """From 2 MiB, below which a launch's latency hides it, to well past any cache."""
        data, sizes, runs, passes = self._data, [], [], []
        for exponent in np.arange(21, 29.5, 0.5):
            if 2**exponent <= data.size:
                passes.append(max(1, int(2 ** (26 - exponent))))
                launch, size = self._kernels.stream(int(2**exponent), passes[-1])
                sizes.append(size)
                runs.append(self._runner([launch], a=data))
        seconds = np.array(measure(runs, rounds=3, burst_s=0.001))
        rates = np.array(sizes) * passes / np.maximum(seconds - roundtrip_s, seconds / 4) / 1e9
        # A smaller working set is never slower to stream. Where it seems so, latency did it.
        rates = np.maximum.accumulate(rates[::-1])[::-1]
        return Curve(tuple(map(float, sizes)), tuple(rates.tolist()))

    def _transfers(self) -> tuple[Curve, Curve]:
        """What a NumPy argument adds to an empty launch and its wait, and what a result does."""
        link, queue = self._session.link, self._session.queue
        sizes = [2**exponent for exponent in (10, 14, 17, 20, 23, 26)]
        sizes = [size for size in sizes if size <= self._data.size]
        host = np.ones(sizes[-1], np.uint8)
        data = self._session.upload(host)
        empty = self._session.bind(self._kernels.empty(), self._buffers)

        def send(size: int) -> None:
            if size and link.shares_memory:
                link.lend(host[:size], writable=False)
            elif size:
                link.write(data, host[:size])
            empty.enqueue(queue)
            queue.finish()

        def receive(size: int) -> None:
            result, source = np.empty(size, np.uint8), data
            if link.shares_memory:
                result[::_PAGE_BYTES] = 0
                source = link.lend(result, writable=True)
            empty.enqueue(queue)
            link.read(source, result)

        runs = [partial(way, size) for way in (send, receive) for size in sizes]
        alone_s, *seconds = measure([partial(send, 0), *runs])
        added_s = np.maximum(np.reshape(seconds, (2, -1)) - alone_s, alone_s / 20)
        rates = np.array(sizes) / np.maximum.accumulate(added_s, axis=1) / 1e9
        upload, download = (Curve(tuple(sizes), tuple(each)) for each in rates.tolist())
        return upload, download
