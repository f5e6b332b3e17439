"""Settles how many chips a program runs on, from what it says and what the options say."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pods, tpu, xla
from ...dialects.locations import error_at
from ...dialects.modules import entry_function
from ...frontend.builder import Builder
from ...support.errors import Error
from ...support.sharding import merged
from ...targets.topology import Topology


def choose_chips(module: ModuleOp, wanted: int, topology: str, batch: Sequence[int], batch_per_core: int) -> None:
    function, target = entry_function(module), tpu.target_of(module)
    if min(wanted, batch_per_core) < 0:
        raise Error("num_chips and batch_per_core must be positive")
    if topology:
        wired = Topology.parse(target.chip, topology).chips
        if wanted not in (0, wired):
            raise error_at(function, f"num_chips is {wanted}, but the topology {topology} has {wired} chips")
        wanted = wired
    if (batch or batch_per_core) and not pods.is_partitioned(module):
        _split_batch(module, wanted, batch, batch_per_core * target.cores)
    chips = pods.chips_of(module)
    if wanted not in (0, chips):
        blamed = next((op for op in function.walk() if isinstance(op, xla.AnnotationOp | xla.CollectiveOp)), function)
        hint = "to split a program without annotations, give batch_arguments"
        notes = [
            hint if chips == 1 else f"export it for a mesh of {wanted} devices, or leave out num_chips and topology"
        ]
        raise error_at(blamed, f"the program's mesh has {chips} device(s), but {wanted} chip(s) were asked for", *notes)
    if chips > 1:
        if topology:
            pods.put(module, pods.TOPOLOGY, topology)
        pods.topology_of(module)


def _split_batch(module: ModuleOp, chips: int, batch: Sequence[int], per_chip: int) -> None:
    """The shortcut for data parallelism: all other arguments are replicated."""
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
            onto = f"{chips} chips" if chips else "whole chips"
            raise error_at(function, f"a batch of {sizes[0]} does not go onto {onto} that take {per_chip} each")
        chips = sizes[0] // per_chip
    if chips == 1:
        return
    pods.put(module, pods.CHIPS, chips)
    pods.topology_of(module)
    builder = Builder(block, block.first_op, function.location)
    for x in builder.wrap(arg for arg in block.args if xla.shape_of(arg).rank):
        uses, first = list(x.value.uses), merged([(chips, 1)]) if block.args.index(x.value) in batch else ()  # pyright: ignore[reportArgumentType]
        placed = builder.op(xla.ShardOp, [x], split=(first, *[()] * (x.rank - 1)))
        for use in uses:
            use.operation.operands[use.index] = placed.value
