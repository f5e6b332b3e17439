"""The work that a program's results need, whatever the compiler makes of it.

A mask that is an argument may keep every score, so all count. Recomputation behind a barrier counts, since the author
asked for it. Padding, recomputation and offloading that the compiler adds do not. IR that is already tiled counts all
products of its launches.
"""
