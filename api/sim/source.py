"""Opens the module that JAX hands over, with jaxlib's own MLIR, and turns it into text that our reader takes."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from ...dialects.provenance import is_in_library
from ...frontend.devices import TERMS
from ...frontend.mosaic.module import MosaicKernel
from ...frontend.mosaic.payload import payload_of
from ...frontend.stablehlo.jaxlib_printer import mlir_context, mosaic_text
from ...support.errors import Error
from ...support.shapes import BOOL, DTYPES, Shape
from ..sources import Text
from .callbacks import replace_transfer
from .memory import layout_text

_PLACE = re.compile(r'"([^"]*)":(\d+):\d+')
_OPS_THAT_IDENTIFY = 8
LAYOUT = "mhlo.layout_mode"


class DeclaredPort(NamedTuple):
    """What the program says of one of its arguments or results."""

    name: str
    shape: Shape
    is_token: bool
    """A token only orders effects. JAX passes an empty array for it, and the compiled program has nothing."""
    marks: dict[str, str]


class SourceLines(NamedTuple):
    identifying: frozenset[str]
    """The lines of the first and last few ops, by which a function is recognised when it comes again."""
    shown: str
    """The first line that is the user's own, and not in an installed package."""


class JaxModule:
    def __init__(self, code: bytes) -> None:
        self._ir = import_module("jaxlib.mlir.ir")
        self._context = mlir_context()
        self._module = import_module("jaxlib.mlir.dialects.stablehlo").deserialize_portable_artifact(
            self._context, code
        )
        self._main = self._ir.SymbolTable(self._module.operation)["main"]
        attributes = self._module.operation.attributes
        self.name: str = attributes["sym_name"].value if "sym_name" in attributes else "main"
        meshes, self._kernel_configs = self.meshes(), list[str]()
        with self._context:
            for key, role in (("arg_attrs", "given"), ("res_attrs", "returned")):
                self._mark_terms(key, role)
            for op in self._ops() if b"tpu_custom_call" in code or b"send_v" in code or b"recv_v" in code else ():
                if op.name in ("stablehlo.send", "stablehlo.recv"):
                    replace_transfer(self._ir, op, meshes)
                elif (
                    op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == "tpu_custom_call"
                ):
                    self._spell_out_kernel(op)

    def text(self) -> Text:
        return Text(self._module.operation.get_asm(enable_debug_info=True), f"<{self.name}>")

    def arguments(self) -> list[DeclaredPort]:
        values = self._main.regions[0].blocks[0].arguments
        names = (re.match(r'loc\("([^"]*)"\)', str(value.location)) for value in values)
        return self._declared("arg_attrs", [value.type for value in values], [name and name[1] for name in names])

    def results(self) -> list[DeclaredPort]:
        types = self._main.attributes["function_type"].value.results
        ports = self._declared("res_attrs", types, [None] * len(types))
        ops = self._main.regions[0].blocks[0].operations
        for port, value in zip(ports, ops[len(ops) - 1].operands):
            if port.marks.get(LAYOUT) == "auto":
                port.marks[LAYOUT] = self._constrained_layout(value)
        return ports

    def _constrained_layout(self, value: Any) -> str:
        """JAX leaves a result's layout open if a constraint, which only annotations may follow, has given it one."""
        while not isinstance(op := value.owner, self._ir.Block) and len(op.operands) == 1:
            if "call_target_name" in op.attributes and op.attributes["call_target_name"].value == "LayoutConstraint":
                return layout_text(map(int, op.attributes["result_layouts"][0]))
            if (value := op.operands[0]).type != op.results[0].type:
                break
        return "auto"

    def kernels(self) -> Iterator[MosaicKernel]:
        for config in dict.fromkeys(self._kernel_configs):
            with suppress(Error):  # the reader reports it, at its line
                yield payload_of(config).kernel

    def meshes(self) -> dict[str, str]:
        ops = (op.operation for op in self._module.body.operations)
        return {op.attributes["sym_name"].value: str(op.attributes["mesh"]) for op in ops if op.name == "sdy.mesh"}

    def origin(self) -> SourceLines:
        ops = self._main.regions[0].blocks[0].operations
        places = range(len(ops) - 1)
        chosen = sorted({*places[:_OPS_THAT_IDENTIFY], *places[-_OPS_THAT_IDENTIFY:]})
        stacks = [[":".join(frame) for frame in _PLACE.findall(str(ops[place].location))] for place in chosen]
        lines = [line for stack in stacks for line in stack]
        shown = next((line for line in lines if not is_in_library(line)), lines[0] if lines else "")
        return SourceLines(frozenset(stack[0] for stack in stacks if stack), shown)

    def set_shardings(self, key: str, count: int, shardings: dict[int, str]) -> None:
        """Fixes the shardings of some arguments (`arg_attrs`) or results (`res_attrs`)."""
        ir = self._ir
        with self._context:
            marks = self._marks(key, count)
            for place, sharding in shardings.items():
                marks[place].pop("sdy.sharding", None)
                marks[place]["mhlo.sharding"] = ir.StringAttr.get(sharding)
            self._main.attributes[key] = ir.ArrayAttr.get([*map(ir.DictAttr.get, marks)])

    def _mark_terms(self, key: str, role: str) -> None:
        """Each device holds its own term of an unreduced array, also between programs."""
        if key in self._main.attributes and "unreduced" in str(self._main.attributes[key]):
            marks = self._marks(key, 0)
            for each in (each for each in marks if "unreduced" in str(each.get("sdy.sharding"))):
                each[TERMS] = self._ir.StringAttr.get(role)
            self._main.attributes[key] = self._ir.ArrayAttr.get([*map(self._ir.DictAttr.get, marks)])

    def _marks(self, key: str, count: int) -> list[dict[str, Any]]:
        listed = self._main.attributes[key] if key in self._main.attributes else [()] * count
        return [{mark.name: mark.attr for mark in marks} for marks in listed]

    def _declared(self, key: str, types: Any, names: list[str | None]) -> list[DeclaredPort]:
        found = []
        for place, (type, name, marks) in enumerate(zip(types, names, self._marks(key, len(names)))):
            if is_token := str(type) == "!stablehlo.token":
                shape = Shape((0,), BOOL)
            elif (element := str(type.element_type)) in DTYPES:
                shape = Shape(tuple(type.shape), DTYPES[element])
            else:
                raise Error(f"the simulated device does not have the element type {element}")
            found.append(
                DeclaredPort(name or str(place), shape, is_token, {k: str(v).strip('"') for k, v in marks.items()})
            )
        return found

    def _ops(self) -> Iterator[Any]:
        found = []
        self._module.operation.walk(lambda op: found.append(op.operation) or self._ir.WalkResult.ADVANCE)
        return iter(found)

    def _spell_out_kernel(self, op: Any) -> None:
        """Replaces a Pallas kernel's bytecode with text. The reader would start a process to do that."""
        config = json.loads(op.attributes["backend_config"].value)
        own = config["custom_call_config"]
        if b64decode(own["body"]).startswith(b"ML\xefR"):
            text = mosaic_text(f"{own['body']}\n{own.pop('debug_locations', '')}".encode())
            own["body"] = b64encode(text.encode()).decode()
            op.attributes["backend_config"] = self._ir.StringAttr.get(json.dumps(config))
        self._kernel_configs.append(op.attributes["backend_config"].value)
