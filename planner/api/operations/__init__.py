"""The `pl.*` operations. Traced values go in and give nodes. Real arrays are planned and run."""
