"""Gathers without a copy for each index: as slices where the indices are known, and else as lookups in VMEM."""
