"""What a module says about its chips, in its attributes."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, FusedLoc, ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Operation

from ..support.errors import Error
from ..support.shapes import Shape, ceil_div
from ..support.sharding import MOST_CHIPS, Groups, Placement, is_split, placements_from
from ..support.wording import count_text
from ..targets.slices import Dims, compact, smallest_slice
from ..targets.topology import Topology
from . import tpu, xla
from .locations import error_at

CHIPS, TOPOLOGY, ARGUMENTS, RESULTS = "xla.chips", "tpu.topology", "xla.arguments", "xla.results"
"""Partitioning adds the last three, after which the entry function is the program of each chip."""
MESH = "xla.mesh"
"""The sizes of the mesh's axes. A partitioned module without it has one device on each chip, in row-major order."""
COLLECTIVES, SYMMETRIC = "tpu.collectives", "tpu.symmetric"
"""These attributes are passed on to the executable."""


def get(module: ModuleOp, key: str, default: Any = None) -> Any:
    attribute = module.attributes.get(key)
    return attribute.data if isinstance(attribute, xla.FieldAttr) else default


def put(module: ModuleOp, key: str, value: Any) -> None:
    module.attributes[key] = xla.FieldAttr(value)


def chips_of(module: ModuleOp) -> int:
    """The program's devices. In the IR and the passes each is called a chip, even where it is one core of a chip."""
    chips = get(module, CHIPS, 1)
    if type(chips) is not int or not 1 <= chips <= MOST_CHIPS:
        raise error_at(module, f"{CHIPS} must be a number from 1 to {MOST_CHIPS}")
    return chips


def is_partitioned(module: ModuleOp) -> bool:
    return ARGUMENTS in module.attributes


def mesh_of(module: ModuleOp) -> Dims | None:
    mesh, devices = get(module, MESH), chips_of(module)
    is_shape = type(mesh) is tuple and mesh and all(type(n) is int and n > 0 for n in mesh)
    if mesh is not None and not (is_shape and math.prod(mesh) == devices):
        raise error_at(module, f"{MESH} must list sizes whose product is the program's {count_text(devices, 'device')}")
    return mesh


def name_axes(module: ModuleOp, names: Sequence[str]) -> None:
    """Keeps the names of the mesh's axes in the module's location, since like other names they change no code."""
    named = (NameLoc(StringAttr(name), NoneAttr()) for name in names)
    module.location = FusedLoc(ArrayAttr([module.location, *named]), NoneAttr())


def named_axes(module: ModuleOp) -> dict[str, int]:
    """The size of each axis of the mesh, by its name or else by its number."""
    sizes, names = mesh_of(module) or (), []
    match module.location:
        case FusedLoc(locations=ArrayAttr(data=parts)):
            names = [part.desc.data for part in parts if isinstance(part, NameLoc)]
    return dict(zip(names if len(names) == len(sizes) else map(str, range(len(sizes))), sizes))


def topology_of(module: ModuleOp) -> Topology:
    devices, mesh, text = chips_of(module), mesh_of(module), get(module, TOPOLOGY)
    try:
        topology = _topology(tpu.target_of(module), devices, mesh, None if text is None else str(text))
    except Error as error:
        raise error_at(module, error.message) from None
    if topology.chips != devices:
        message = f"the program is for {count_text(devices, 'chip')}, but the topology {topology} has {topology.chips}"
        raise error_at(module, message)
    return topology


@lru_cache(16)
def _topology(target: tpu.Target, devices: int, mesh: Dims | None, text: str | None) -> Topology:
    chip = target.chip
    if text is not None:
        wired = Topology.parse(chip, text)
    elif mesh is None:
        wired = Topology.of(chip, compact(devices, chip.ici_axes))
    else:
        wired = Topology.of(chip, smallest_slice(chip, ceil_div(devices, chip.devices_of(target.cores))))
    return wired.with_mesh(mesh, chip, target.cores) if mesh else wired


def placements(module: ModuleOp, key: str, shapes: Sequence[Shape]) -> tuple[Placement, ...]:
    """Reads the splits of a partitioned module's ARGUMENTS or RESULTS, which have these shapes on each chip."""
    try:
        return placements_from(get(module, key), [shape.dims for shape in shapes], chips_of(module))
    except ValueError as error:
        raise error_at(module, str(error)) from None


def whole_arguments(module: ModuleOp, shapes: Sequence[Shape]) -> list[Shape]:
    if not is_partitioned(module):
        return list(shapes)
    return [shape.with_dims(placed.dims) for shape, placed in zip(shapes, placements(module, ARGUMENTS, shapes))]


def check_chips(module: ModuleOp) -> None:
    """Raises unless every split lies within the module's chips, and every chip has a group."""
    chips, checked = chips_of(module), set[tuple[Groups, bool]]()
    for op in module.walk():
        if isinstance(op, xla.AnnotationOp) and not is_split(op.split, chips):
            raise error_at(op, f"the sharding does not fit the program's {count_text(chips, 'chip')}")
        if isinstance(op, xla.CollectiveOp | tpu.CollectiveOp):
            ours = isinstance(op, tpu.CollectiveOp)
            partial = op.kind == "collective_permute" if ours else op.name.startswith("xla.collective_")
            if (key := (op.groups if ours else op.members, partial)) not in checked:
                _check_members(op, *key, chips)
                checked.add(key)


def _check_members(op: Operation, groups: Groups, partial: bool, chips: int) -> None:
    named = {chip for group in groups for chip in group}
    if max(named, default=0) >= chips:
        raise error_at(op, f"'{op.name}' names chip {max(named)}, but the program has {count_text(chips, 'chip')}")
    if not partial and len(named) < chips:
        missing = min(set(range(chips)) - named)
        raise error_at(op, f"'{op.name}' has no group for chip {missing} of the program's {chips}")
