"""Settles which slice a program runs on, from what it says and what the options say."""

import math
from collections.abc import Sequence
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pods, tpu, xla
from ...dialects.builder import Builder
from ...dialects.locations import error_at
from ...dialects.modules import entry_function
from ...dialects.nesting import ops_in
from ...support.errors import Error
from ...support.shapes import ceil_div
from ...support.sharding import digits_of, flat, merged
from ...support.wording import count_text
from ...targets.slices import Dims, parse_dims, require_slice, smallest_slice


def choose_chips(module: ModuleOp, wanted: int, topology: str, batch: Sequence[int], batch_per_core: int) -> None:
    function, target = entry_function(module), tpu.target_of(module)
    per_chip, is_new = target.chip.devices_of(target.cores), not pods.is_partitioned(module)
    if min(wanted, batch_per_core) < 0:
        raise Error("num_chips and batch_per_core must be positive")
    if topology := topology or str(pods.get(module, pods.TOPOLOGY, "")) * is_new:
        require_slice(target.chip, dims := parse_dims(topology))
        if wanted not in (0, wired := math.prod(dims)):
            raise error_at(function, f"num_chips is {wanted}, but the topology {topology} has {wired} chips")
        wanted = wired
    if (batch or batch_per_core) and is_new:
        _split_batch(module, wanted * per_chip, batch, batch_per_core * target.cores)
    devices = pods.chips_of(module)
    if wanted and not _suits(devices, wanted, bool(topology), target):
        blamed = next((op for op in function.walk() if isinstance(op, xla.AnnotationOp | xla.CollectiveOp)), function)
        hint = f"export it for a mesh of {wanted * per_chip} devices, or leave out num_chips and topology"
        notes = ["to split a program without annotations, give batch_arguments" if devices == 1 else hint]
        notes += [f"a chip of {target.chip.name} is {per_chip} devices"] * (per_chip > 1)
        asked = count_text(wanted, "chip was", "chips were")
        message = f"the program's mesh has {count_text(devices, 'device')}, but {asked} asked for"
        raise error_at(blamed, message, *notes)
    if devices > 1:
        if topology:
            pods.put(module, pods.TOPOLOGY, topology)
        if is_new and pods.mesh_of(module) is None:
            pods.put(module, pods.MESH, _implied_mesh(module, devices))
        pods.topology_of(module)


def _suits(devices: int, chips: int, is_slice: bool, target: tpu.Target) -> bool:
    """Whether the chips hold the mesh. They may outnumber its devices only as the smallest slice that holds it."""
    needed = ceil_div(devices, target.chip.devices_of(target.cores))
    most = math.prod(smallest_slice(target.chip, needed)) if is_slice and devices > 1 else 0
    return needed <= chips <= max(devices, most)


def _implied_mesh(module: ModuleOp, devices: int) -> Dims:
    """Infers a mesh for a program that names none, with the fewest axes that fit all its splits and groups."""
    digits = {digit for op in ops_in(module, xla.AnnotationOp) for digit in flat(op.split)}
    for groups in {op.groups for op in ops_in(module, xla.GroupedOp)}:
        digits.update(digits_of(groups) or ())
    strides = [1]
    for edge in sorted({edge for size, stride in digits for edge in (stride, size * stride)} | {devices}):
        if edge > strides[-1] and edge % strides[-1] == 0 and devices % edge == 0:
            strides.append(edge)
    return tuple(outer // inner for inner, outer in pairwise(strides))[::-1]


def _split_batch(module: ModuleOp, chips: int, batch: Sequence[int], per_chip: int) -> None:
    """Splits the batch arguments among the chips and replicates the others, as a shortcut for data parallelism."""
    function = entry_function(module)
    block = function.body.block
    if pods.chips_of(module) > 1:
        raise error_at(function, "batch_arguments is for a program without shardings, and this one has its own")
    if not batch or not (chips or per_chip):
        raise error_at(function, "data parallelism needs batch_arguments, and num_chips, topology or batch_per_core")
    for place in batch:
        if not 0 <= place < len(block.args) or not xla.shape_of(block.args[place]).rank:
            raise error_at(function, f"batch_arguments names argument {place}, which is missing or has no dimension")
    sizes = sorted({xla.shape_of(block.args[place]).dims[0] for place in batch})
    if len(sizes) > 1:
        raise error_at(function, f"the batch arguments must agree in their first dimension, but have {sizes}")
    if per_chip:
        if sizes[0] % per_chip or not sizes[0] or chips not in (0, sizes[0] // per_chip):
            onto = f"{chips} devices" if chips else "whole devices"
            raise error_at(function, f"a batch of {sizes[0]} does not go onto {onto} that take {per_chip} each")
        chips = sizes[0] // per_chip
    if chips == 1:
        return
    pods.put(module, pods.CHIPS, chips)
    pods.put(module, pods.MESH, (chips,))
    pods.name_axes(module, ["batch"])
    pods.topology_of(module)
    builder = Builder(block, block.first_op, function.location)
    for x in builder.wrap(arg for arg in block.args if xla.shape_of(arg).rank):
        uses, first = list(x.value.uses), merged([(chips, 1)]) if block.args.index(x.value) in batch else ()  # pyright: ignore[reportArgumentType]
        placed = builder.op(xla.ShardOp, [x], split=(first, *[()] * (x.rank - 1)))
        for use in uses:
            use.operation.operands[use.index] = placed.value
