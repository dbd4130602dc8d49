import pickle
from dataclasses import replace

import numpy as np

import planner as pl
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from kernels_cl.operand import Operand
from planner.choosing.places import Place
from planner.scheduling.estimator import Estimator
from planner.tracing import trace
from tests.helpers import FIGURES, MADE_UP_GPU, assert_close, invoke, wide


def test_only_float32_products_are_marked_and_a_cpu_still_rounds_nothing(plan, normal):
    def several(x, w, image):
        return x @ w, x.astype("float64") @ w, x.sum(0), pl.conv2d(image, image)

    x, w, image = normal(40, 30), normal(30, 20), normal(2, 3, 4, 4)
    planned = plan(several, x, w, image, precision="tf32")
    for each in (planned, pickle.loads(pickle.dumps(planned))):
        table = each.explain()
        assert sorted(table["op"][table["key"].str.contains("tf32")]) == ["conv2d", "matmul"]
        assert_close(each(x, w, image)[0], np.matmul(*wide(x, w)))


def test_rounding_kernels_are_offered_only_on_request():
    device = replace(MADE_UP_GPU, tensor_cores="wgmma")
    figures = replace(FIGURES, peak_gflops=FIGURES.peak_gflops | {"tf32": 40_000.0})
    place = Place(device, given=CalibratedCostModel(Profile(device, figures)))
    shapes = (2048, 2048), (8, 256, 56, 56), (256, 256, 3, 3)
    layouts = [Operand.dense("float32", shape) for shape in shapes]
    graph = trace(lambda a, x, w: (a @ a, pl.conv2d(x, w)), layouts)
    for precision, mode in [("fp32", "_3xtf32_"), ("tf32", "_tf32_")]:
        for choice in Estimator(place, precision=precision).schedule(graph).choices:
            assert mode in choice.chosen.name
            assert any("_tf32_" in each.name for each in choice.menu.ranked) == (
                precision == "tf32"
            )


def test_the_command_takes_it(calibrated, tmp_path):
    (path := tmp_path / "workload.csv").write_text("m,n,k\n8,8,8\n")
    assert "NN tf32" in invoke("explain", path, "--precision", "tf32", "--format", "csv").stdout
