"""The implicit GEMMs on NVIDIA's tensor cores."""
