"""A small program and passes that the tests of options, the cache and batches share."""

import threading
from dataclasses import dataclass

import numpy as np
from xdsl.passes import ModulePass

PROGRAM = """func.func @main(%x: tensor<8x128xf32>, %y: tensor<16x8xf32>) -> (tensor<8x128xf32>, tensor<16x8xf32>) {
  %two = stablehlo.constant dense<2.0> : tensor<8x128xf32>
  %a = stablehlo.multiply %x, %two : tensor<8x128xf32>
  %b = stablehlo.negate %y : tensor<16x8xf32>
  return %a, %b : tensor<8x128xf32>, tensor<16x8xf32>
}
"""


def assert_right(executable, factor=2):
    x, y = (np.arange(shape.size, dtype=np.float32).reshape(shape.dims) for shape in executable.arguments)
    a, b = executable.run(x, y).outputs
    np.testing.assert_array_equal(a, x * factor)
    np.testing.assert_array_equal(b, -y)


@dataclass(frozen=True)
class Idle(ModulePass):
    name = "test-idle"
    setting: int = 0

    def apply(self, ctx, op):
        pass


@dataclass(frozen=True)
class Crash(ModulePass):
    name = "test-crash"

    def apply(self, ctx, op):
        raise ZeroDivisionError("a bug")


class Spin(ModulePass):
    """Runs until it is released or stopped, and swallows every ordinary exception."""

    name = "test-spin"

    def __init__(self):
        vars(self).update(entered=threading.Event(), release=threading.Event(), left=threading.Event())

    def apply(self, ctx, op):
        self.entered.set()
        try:
            while not self.release.is_set():
                try:
                    self.release.wait(0.005)
                except Exception:
                    continue
        finally:
            self.left.set()
