"""Gathers without a copy for each index: as slices where the indices are known, and else as lookups in VMEM.

Every form only moves bits. A one-hot matmul is not among them: it would spread a NaN to every result, and for all but
small tables a load is quicker.
"""
