"""Which memory a load or a store can reach."""

from ...targets.chip import ROW_BYTES, SUBLANES
from ...targets.instruction import Address, Instruction

Region = tuple[str | None, tuple[int, int] | None]
"""A memory, and the range that an address promises to stay in."""
CELL_BYTES = {"vmem": ROW_BYTES, "smem": 4}


def address_of(access: Instruction) -> Address:
    return access.operands[access.opcode.is_store]


def region_of(access: Instruction) -> Region:
    return access.opcode.space, address_of(access).within


def regions_meet(one: Region, other: Region) -> bool:
    (space, here), (other_space, there) = one, other
    return space == other_space and not (here and there and (here[1] <= there[0] or there[1] <= here[0]))


def cells_of(access: Instruction) -> range:
    """Returns the VMEM rows or SMEM words that an access can touch if its address registers hold 0."""
    offset = address_of(access).offset
    if access.opcode.space == "smem":
        return range(offset // 4, offset // 4 + (2 if access.opcode.name[0] == "a" else 1))
    first, (stride, count) = offset // ROW_BYTES, access.operands[-2:]
    rows = min(count, SUBLANES) if type(count) is int else SUBLANES
    return range(first, first + stride * rows, stride) if stride else range(first, first + 1)


def may_overlap(one: Instruction, other: Instruction) -> bool:
    """Whether two accesses may overlap, given that both see the same values in their address registers."""
    here, there = address_of(one), address_of(other)
    if not regions_meet((one.opcode.space, here.within), (other.opcode.space, there.within)):
        return False
    return here[1:4] != there[1:4] or not set(cells_of(one)).isdisjoint(cells_of(other))
