"""Many launches as one kernel that stays on an NVIDIA GPU, where a launch costs more than a small
step. It is made of the kernels' own PTX."""
