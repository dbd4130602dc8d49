"""Square float32 products on the model's best kernel: their rate, and what lasting load costs."""

import math
import statistics
import time

from calibration.timing import Clock, Run, measure
from calibration.verdicts import verdicts_of
from calibration.workbench import Workbench
from costmodels import BackendCostModel, PlannerError
from costmodels.profile import Curve
from kernels_cl.matmul.examples import dense_product
from kernels_cl.offers import applicable

_SUSTAINED_S = 0.01
_LOADED_S = 0.001
"""Products this long leave a device no rest between them."""
_LEAST_SHARE = 0.5
"""Of its ceiling. The throttling is scaled from the product's share to the whole."""
_REST_S = 0.1
_LOAD_S = 0.3


def measure_sgemm(
    bench: Workbench, model: BackendCostModel, unusable: set[str]
) -> tuple[Curve, float]:
    """GFLOP/s by FLOPs, and the throttling. A CPU's would be lost in its noise."""
    device = bench.session.info
    flops, gflops, throttled = list[float](), [], None
    size, seconds = 64, 0.0
    while seconds < _SUSTAINED_S and 64 * size**2 < device.memory_bytes:
        problem = dense_product("float32", size, size, size)
        usable = [
            candidate
            for candidate in applicable(problem, device)
            if not any(work.kernel in unusable for work in candidate.work())
            and not verdicts_of(device).failure_of(candidate, problem)
        ]
        if flops and not usable:  # The driver can't loop for so long.
            break
        if not usable:
            raise PlannerError(
                f"No matmul kernel works on {device}, so it can't be calibrated. "
                f"`clplan verify --device {device.id} --op matmul` shows why."
            )
        best = min(usable, key=lambda candidate: model.predict(candidate.work()).predicted_s)
        bench.reserve(problem, [best])
        (seconds,) = measure([run := bench.checked_runner(problem, best)], rounds=4)
        device_s = max(seconds - 1e-9 * model.roundtrip_overhead_ns(), seconds / 4)
        flops.append(problem.flops)
        gflops.append(problem.flops / device_s / 1e9)
        if throttled is None and seconds > _LOADED_S and device.kind != "cpu":
            time.sleep(_REST_S)
            busy_s = sum(1e-9 * x.flops / model.ceiling_gflops(x.arithmetic) for x in best.work())
            throttled = throttling(run) / max(_LEAST_SHARE, min(1.0, busy_s / seconds))
        size *= 2
    return Curve(tuple(flops), tuple(gflops)), throttled or 0.0


def throttling(run: Run, clock: Clock = time.perf_counter) -> float:
    """The logarithm of how much longer a run takes once the device has been busy for a while."""
    times_s, started = list[float](), clock()
    while len(times_s) < 6 or clock() < started + _LOAD_S:
        before = clock()
        run()
        times_s.append(clock() - before)
    rested_s = min(times_s[:3])
    loaded_s = statistics.median(times_s[len(times_s) // 2 :])
    return math.log(loaded_s / rested_s) if loaded_s > rested_s > 0 else 0.0
