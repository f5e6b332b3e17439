"""Simulated TPUs as JAX's devices. See docs/guides/run-a-script.md."""
