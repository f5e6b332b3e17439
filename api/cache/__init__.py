"""The cache of compiled programs and kernels.

Names of values, comments and source positions are no part of a key. The store holds no pickle, and no fault of it fails
a compilation. If two processes compile one program, both write the same entry.
"""
