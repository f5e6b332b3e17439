"""The translator from `tpu.kernel` to Pallas.

A step that `tpu.skip` leaves out computes nothing, but Pallas still fetches its blocks.
"""
