"""A step and a device go in, and the step's menu comes out: its candidates, ranked by their time.

The model predicts each time, and the tuner corrects those of close calls by measuring. Nothing here
picks a candidate. That is for `scheduling`, which sees the whole program.
"""
