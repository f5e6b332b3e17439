"""What a pass or an op is written with, beside xDSL itself; docs/reference/plugins.md describes it."""

from ..analysis.basic_blocks import BasicBlock, make
from ..dialects import tpu, xla
from ..dialects.builder import Builder
from ..dialects.locations import error_at
from ..dialects.rules import Rules, splat_value
from ..dialects.tensor import Tensor
from ..dialects.xla.base import Operand, choice, flag, integer, integers, lowering, number, require, text
from ..passes.fusion.hooks import ProposedFusion
from ..passes.machine.optimizations.base import MachinePass
from ..passes.remarks import remark
from ..reference.registry import meaning
from ..targets.instruction import Instruction, Register

__all__ = [
    "BasicBlock", "Builder", "Instruction", "MachinePass", "Operand", "ProposedFusion", "Register", "Rules",
    "Tensor", "choice", "error_at", "flag", "integer", "integers", "lowering", "make", "meaning", "number", "remark",
    "require", "splat_value", "text", "tpu", "xla",
]  # fmt: skip
