"""Made-up cost models, which bring about schedules that a small machine has no use for."""

import random
from dataclasses import replace

from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from planner.api.pipeline import Pipeline
from planner.choosing import places
from planner.scheduling import placement
from tests.helpers import FIGURES

ROOMY = replace(FIGURES, dispatch_ns=1e3, launch_gap_ns=0, queues=4, fork_ns=1e3, event_ns=100)


class Steady(CalibratedCostModel):
    """Every launch takes `launch_s` and its FLOPs' time, and asks for `share` of the device."""

    def __init__(self, info, launch_s=1e-3, share=0.1, **figures):
        super().__init__(Profile(info, replace(ROOMY, **figures)))
        self.launch_s, self.share, self.rests_on = launch_s, share, "calibrated"

    def launch_cost(self, work):
        seconds = self.launch_s + 1e-9 * work.flops / self.ceiling_gflops(work.arithmetic)
        cost = super().launch_cost(work)
        return cost._replace(device_s=seconds, source=self.rests_on, fill=self.share)


def use_models(patch, model_for):
    patch.setattr(places, "cost_model_of", model_for)


def split_at_random(patch):
    def placed(program, places, offers):
        rng = random.Random(len(offers))
        homes = {name: rng.randrange(len(places)) for name in program.sizes}
        return [homes[step.writes[0]] for step in program.steps]

    use_models(patch, Steady)
    patch.setattr(placement, "placed", placed)
    patch.setattr(Pipeline, "_beats", lambda *_: True)
