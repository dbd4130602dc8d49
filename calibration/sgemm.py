"""The sustained sgemm rate: square float32 products of growing size, on the model's best kernel."""

from calibration.timing import measure
from calibration.workbench import Workbench
from costmodels import BackendCostModel, PlannerError
from costmodels.profile import Curve
from kernels_cl.matmul.examples import dense_product
from kernels_cl.offers import applicable

_SUSTAINED_S = 0.01


def measure_sgemm(bench: Workbench, model: BackendCostModel, unusable: set[str]) -> Curve:
    device = bench.session.info
    flops, gflops = [], []
    size, seconds = 64, 0.0
    while seconds < _SUSTAINED_S and 64 * size**2 < device.memory_bytes:
        problem = dense_product("float32", size, size, size)
        usable = [
            candidate
            for candidate in applicable(problem, device)
            if not any(work.kernel in unusable for work in candidate.work())
        ]
        if not usable:
            raise PlannerError(
                f"No matmul kernel works on {device}, so it can't be calibrated. "
                f"`clplan verify --device {device.id} --op matmul` shows why."
            )
        best = min(usable, key=lambda candidate: model.predict(candidate.work()).predicted_s)
        bench.reserve(problem, [best])
        (seconds,) = measure([bench.checked_runner(problem, best)], rounds=4)
        device_s = max(seconds - 1e-9 * model.roundtrip_overhead_ns(), seconds / 4)
        flops.append(problem.flops)
        gflops.append(problem.flops / device_s / 1e9)
        size *= 2
    return Curve(tuple(flops), tuple(gflops))
