"""Rows for the ops that allocate refs, make views of them, and load and store through them."""

from collections.abc import Sequence

from ...dialects import tpu
from ...dialects.rules import splat_value
from ...dialects.tensor import Tensor
from ...support.errors import Error
from .builder import BodyBuilder, Index, Ref
from .syntax import DYNAMIC, MosaicType
from .table import MosaicSite, shape_of, translates

HOST = "host"
_SPACES = {"": "vmem", "vmem": "vmem", "smem": "smem", "semaphore_mem": "semaphore", "any": "hbm", "hbm": "hbm"}


def space_of(type: MosaicType) -> str:
    """Only copies reach an array in host memory, so the kernel's body treats it as one in HBM."""
    if (name := "hbm" if type.space == HOST else type.space.removesuffix(", tc")) not in _SPACES:
        raise Error(f"a kernel's refs can be in HBM, VMEM, SMEM, semaphore or host memory, but not in '{name}'")
    return _SPACES[name]


def allocated(builder: BodyBuilder, type: MosaicType) -> Ref:
    if (space := space_of(type)) == "hbm":
        raise Error("scratch in HBM is not supported", notes=["make it an output of the kernel"])
    ref = builder.scratch(shape_of(type), space)
    if type.element == "!tpu.dma_semaphore":
        builder.byte_counters.add(ref)
    return ref


@translates("memref.alloca", "tpu.sem_alloc")
def _allocate(op: MosaicSite) -> Ref:
    return allocated(op.builder, op.source.result_types[0])


@translates("tpu.memref_slice")
def _slice(op: MosaicSite, *operands: Tensor) -> Ref:
    (ref,), starts, computed = op.groups(operands)
    sizes = [_size(computed.pop(0)) if size == DYNAMIC else size for size in op.shape.dims]
    return op.builder.sliced(ref, starts, sizes)


def _size(size: Tensor) -> Index:
    return int(known) if (known := splat_value(size)) else size


@translates("tpu.memref_squeeze")
def _squeeze(op: MosaicSite, ref: Ref) -> Ref:
    """Drops dimensions of size 1. One whose size is computed keeps the most that it can be, which its ref has."""
    wanted, kept = list(op.shape.dims), list[int]()
    for left, size in zip(range(tpu.ref_shape(ref).rank, 0, -1), tpu.ref_shape(ref).dims):
        if wanted and (size != 1 or wanted[0] == 1 or len(wanted) == left):
            kept.append(size)
            del wanted[0]
    return op.builder.reshaped(ref, kept)


@translates("tpu.memref_reshape")
def _reshape(op: MosaicSite, ref: Ref) -> Ref:
    return op.builder.reshaped(ref, op.shape.dims)


@translates("tpu.memref_bitcast")
def _bitcast(op: MosaicSite, ref: Ref) -> Ref:
    return op.builder.retyped(ref, op.shape.dtype)


@translates("tpu.annotate", "tpu.erase_memref_layout", "memref.memory_space_cast")
def _same_ref(_: MosaicSite, ref: Ref) -> Ref:
    return ref


@translates("tpu.memref_memory_space_is")
def _is_in_space(op: MosaicSite, ref: Ref) -> Tensor:
    return op.builder.constant(_SPACES.get(op.word("memory_space")) == tpu.space_of(ref))


@translates("tpu.assume_multiple")
def _multiple(op: MosaicSite, x: Tensor) -> Tensor:
    says_nothing = op.int("multiple") == 1 or splat_value(x) is not None
    return x if says_nothing else op.builder.op(tpu.MultipleOp, [x], of=op.int("multiple"))


@translates("memref.load")
def _load_scalar(op: MosaicSite, ref: Ref, *indices: Tensor) -> list[Tensor]:
    if op.around.speculates:  # the branch that is not taken may have any index
        indices = tuple(index.clamp(0, size - 1) for index, size in zip(indices, tpu.ref_shape(ref).dims))
    return op.builder.effect(tpu.LoadOp, ref, *indices)


@translates("memref.store")
def _store_scalar(op: MosaicSite, value: Tensor, ref: Ref, *indices: Tensor) -> None:
    op.builder.effect(tpu.StoreOp, value, ref, *indices)


def _part(op: MosaicSite, ref: Ref, starts: Sequence[Tensor], dims: Sequence[int]) -> Ref:
    """Returns the part of a ref that a vector covers. A vector of lower rank covers its last dimensions."""
    if tpu.space_of(ref) != "vmem":
        raise Error(f"'{op.source.name}' needs a ref in VMEM, not in {tpu.space_of(ref).upper()}")
    return op.builder.sliced(ref, starts, [*[1] * (len(starts) - len(dims)), *dims], op.ints("strides", ""))


def _loaded(op: MosaicSite, ref: Ref, starts: Sequence[Tensor]) -> Tensor:
    """Without bounds checks a vector may be larger than its ref. Its elements beyond that are unspecified."""
    dims = op.shape.dims
    if not (op.around.checks_bounds or op.ints("strides", "")):
        ends = zip(dims, tpu.ref_shape(ref).dims[-len(dims) :], map(splat_value, starts[-len(dims) :]))
        dims = [whole - int(at) if at is not None and 0 <= at < whole < size else size for size, whole, at in ends]
    x = op.builder.read(_part(op, ref, starts, dims)).reshape(dims)
    for dim, size in ((dim, size) for dim, size in enumerate(op.shape.dims) if size > dims[dim]):
        beyond = x.shape.with_dims((*x.dims[:dim], size - dims[dim], *x.dims[dim + 1 :]))
        x = op.builder.concatenate([x, op.builder.full(0, beyond)], dim)
    return x


@translates("vector.load", "tpu.strided_load")
def _load(op: MosaicSite, ref: Ref, *starts: Tensor) -> Tensor:
    return _loaded(op, ref, starts)


@translates("tpu.vector_load")
def _masked_load(op: MosaicSite, *operands: Tensor) -> Tensor:
    """Loads all the elements, as those outside the mask are unspecified."""
    (ref,), starts, _ = op.groups(operands)
    return _loaded(op, ref, starts)


@translates("vector.store", "tpu.strided_store")
def _store(op: MosaicSite, value: Tensor, ref: Ref, *starts: Tensor) -> None:
    part = _part(op, ref, starts, value.dims)
    op.builder.write(value.reshape(tpu.ref_shape(part).dims), part)


@translates("tpu.vector_store")
def _masked_store(op: MosaicSite, *operands: Tensor) -> None:
    (value,), (ref,), starts, masks = op.groups(operands)
    part = _part(op, ref, starts, value.dims)
    old = op.builder.read(part).reshape(value.dims) if masks or op.flag("add") else value
    value = old + value if op.flag("add") else value
    op.builder.write((masks[0].select(value, old) if masks else value).reshape(tpu.ref_shape(part).dims), part)
