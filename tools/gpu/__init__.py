"""Checks and timings on a GPU machine, and the CUDA emulator."""
