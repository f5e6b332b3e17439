"""Checks of what planning, register allocation and scheduling produce. They share no analysis with those passes.

Buffers are checked after every plan. The others run with a pass's option `check=true`.

The behaviour checker only samples paths. The schedule checker trusts the range that an address promises to stay in, and
does not check latencies.
"""
