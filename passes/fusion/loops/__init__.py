"""Counted loops as single kernels, with their state resident in VMEM."""
