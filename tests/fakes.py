"""An algorithm whose kernels go wrong on purpose."""

from dataclasses import dataclass
from pathlib import Path

from costmodels import Work
from kernels_cl import Algorithm, Candidate, Kernel, Launch, register, registry

BODIES = {
    "wrong": "for (int i = 0; i < SIZE; i++) out[i] = 7;",
    "lazy": "",
    "unbuildable": "nonsense",
    "unlaunchable": "",
}


@dataclass(frozen=True)
class Fake(Candidate):
    strategy = "fake"

    fault: str
    path: Path
    size: int

    @property
    def name(self):
        return f"fake_{self.fault}"

    def work(self):
        return (Work(self.name, 1, (1,), 1, "float32", 1, 1),)

    def launches(self):
        kernel = Kernel(self.name, self.path, "float32", (("SIZE", self.size),))
        return (Launch(kernel, 1, 1, () if self.fault == "unlaunchable" else ("out",)),)


def register_fakes(monkeypatch, folder, op, faults):
    for fault in faults:
        source = f"kernel void {fault}(global float *out) {{ {BODIES[fault]} }}"
        (folder / f"{fault}.cl").write_text(source)

    def candidates(problem, device):
        size = problem.operands["out"].size
        return [Fake(fault, folder / f"{fault}.cl", size) for fault in faults]

    monkeypatch.setitem(registry._algorithms, op, list(registry._algorithms[op]))
    register(Algorithm(op, "fake", ("cpu",), candidates))
