"""The translator from `tpu.kernel` to Pallas."""
