"""Measuring where the model can't decide: the rule, the sampler, the events and the tuner."""
