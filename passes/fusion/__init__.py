"""Groups ops into fusions.

Each op starts as a group of its own, with copies of the free ops before it, such as broadcasts, slices and widening
converts. `analysis/legality.py` says what may share a kernel, `cost/fusion.py` what that saves, and `search.py` in
which order to merge.
"""
