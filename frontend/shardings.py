"""The text of Shardy's meshes and shardings, of GSPMD's shardings, and of replica groups."""

import math
import re
from typing import NamedTuple

import numpy as np

from ..support.errors import Error, nearest
from ..support.shapes import Array
from ..support.sharding import (
    MOST_CHIPS,
    Digit,
    Digits,
    Groups,
    Split,
    count,
    digits_listing,
    flat,
    groups_of,
    is_split,
    merged,
)

_NAME = r"""(?:"([^"]*)"|'([^']*)')"""
_AXIS = re.compile(rf"{_NAME}(?:\s*:\s*\((\d{{1,9}})\)(\d{{1,9}}))?")
_LIST = r"[\d,\s]*+"
_IOTA = rf"\[({_LIST})\]\s*<=\s*\[({_LIST})\](?:\s*T\(({_LIST})\))?"
_GSPMD = re.compile(
    rf"\{{\s*(?:(replicated|manual|maximal|unknown|unreduced)|devices=(\[{_LIST}\](?:<=\[{_LIST}\](?:T\({_LIST}\))?|{_LIST}))"
    r"\s*(last_tile_dim_replicate|last_tile_dims=\{[^{}]*\})?)"
)
_SHARDY = re.compile(r'<\s*(?:@([\w$.-]+|"[^"]*")|mesh<([^<>]*)>)\s*,\s*\[([^\[\]]*)\]([^<>]*)>')


class Mesh(NamedTuple):
    axes: dict[str, Digit]
    in_order: bool = True
    """Whether its devices are numbered as the axes count."""

    @staticmethod
    def parse(text: str) -> "Mesh":
        sizes = [(double or single, int(n)) for double, single, n in re.findall(rf"{_NAME}\s*=\s*(\d{{1,9}})", text)]
        stride, axes = math.prod(size for _, size in sizes), {}
        if not 0 < stride <= MOST_CHIPS or len(dict(sizes)) < len(sizes):
            raise Error(f"a mesh needs axes with different names, and from 1 to {MOST_CHIPS} devices")
        for name, size in sizes:
            stride //= size
            axes[name] = size, stride
        ids = _numbers(text.partition("device_ids")[2])
        return Mesh(axes, len(ids) < 2 or ids == list(range(len(ids))))

    @property
    def chips(self) -> int:
        return count(self.axes.values())

    def digit(self, name: str, before: int = 1, size: int | None = None) -> Digit:
        """With a size, the part of the axis that follows its first `before`."""
        if name not in self.axes:
            raise Error(f"the mesh has no axis '{name}'{nearest(name, self.axes)}")
        whole, stride = self.axes[name]
        size = whole if size is None else size
        if not before * size or whole % (before * size):
            raise Error(f"the axis '{name}' of size {whole} has no part ({before}){size}")
        return size, stride * whole // (before * size)

    def digits(self, text: str) -> Digits:
        return tuple(self.digit(a or b, *map(int, filter(None, part))) for a, b, *part in _AXIS.findall(text))


class Sharding(NamedTuple):
    split: Split | None
    """None replicates a tensor of any rank."""
    open: tuple[int, ...] | None = ()
    """None leaves all dimensions open."""
    chips: int = 0
    """0 if it does not say."""
    manual: Digits | None = ()
    """None stands for all the chips."""
    exact: bool = True
    """If not, it says only how many parts there are, and not which chip has which."""
    mesh: Mesh | None = None


def shardy_shardings(text: str, meshes: dict[str, Mesh]) -> list[Sharding]:
    found = []
    for name, inline, body, rest in _SHARDY.findall(text):
        if name and name.strip('"') not in meshes:
            raise Error(f"there is no mesh @{name}{nearest(name, meshes)}")
        mesh, dims = meshes[name.strip('"')] if name else Mesh.parse(inline), re.findall(r"\{([^{}]*)\}", body)
        if mesh.chips == 1:
            found.append(Sharding(None, None))
            continue
        split = tuple(merged(mesh.digits(dim)) for dim in dims)
        if not is_split(split):
            raise Error("the sharding uses a mesh axis twice")
        open = tuple(d for d, dim in enumerate(dims) if dim.rstrip().endswith("?"))
        exact = mesh.in_order and "unreduced" not in rest
        found.append(Sharding(split, open, mesh.chips, (), exact, mesh))
    if not found and re.search(r"[@{]", text):
        raise Error("the sharding is malformed")
    return found


def gspmd_shardings(text: str) -> list[Sharding]:
    """Several for a tuple."""
    whole = {"manual": Sharding(None, None, manual=None), "unknown": Sharding(None, None)}
    found = [
        whole.get(word, Sharding(None)) if word else _tiled(_devices(devices), last)
        for word, devices, last in _GSPMD.findall(text)
    ]
    if not found and text.strip("{} "):
        raise Error("the sharding is malformed")
    return found


def _tiled(devices: Array, last: str) -> Sharding:
    kinds = re.findall(r"replicate|manual|unreduced", last)
    if len(kinds) > devices.ndim or sorted(devices.flat) != list(range(devices.size)):
        raise Error("the sharding must list each device once")
    lines = [np.moveaxis(devices, d, -1).reshape(-1, n)[0].tolist() for d, n in enumerate(devices.shape)]
    split = tuple(digits_listing(line) or () for line in lines)
    exact = digits_listing(devices.ravel().tolist()) == merged(flat(split))
    if not exact:
        split = tuple(merged([(n, math.prod(devices.shape[d + 1 :]))]) for d, n in enumerate(devices.shape))
    rank = devices.ndim - len(kinds)
    manual = flat(digits for digits, kind in zip(split[rank:], kinds) if kind == "manual")
    return Sharding(split[:rank], (), devices.size, manual, exact)


def gspmd_text(split: Split, chips: int, manual: Digits = ()) -> str:
    if count(manual) == chips > 1 or not (any(split) or manual):
        return "{manual}" if manual else "{replicated}"
    used, rest, stride = [*flat(split), *manual], [], chips
    for size, below in [*sorted(used, key=lambda digit: -digit[1]), (1, 1)]:
        rest += [(stride // (size * below), size * below)] * (stride > size * below)
        stride = below
    listed = sorted(used + rest, key=lambda digit: -digit[1])
    groups = {name: digits for name, digits in (("manual", manual), ("replicated", rest)) if digits}
    parts = ([count(digits) for digits in (*split, *groups.values())], [size for size, _ in listed])
    tiles, sizes, order = (",".join(map(str, part)) for part in (*parts, map(listed.index, used + rest)))
    last = f" last_tile_dims={{{', '.join(groups)}}}" if manual else " last_tile_dim_replicate" * bool(rest)
    return f"{{devices=[{tiles}]<=[{sizes}]T({order}){last}}}"


def _numbers(text: str) -> list[int]:
    return [int(n) for n in re.findall(r"-?\d{1,18}", text)]


def _devices(text: str) -> Array:
    """From `[2,2]<=[4]`, with an optional transposition, or from `[2,2]0,1,2,3`."""
    try:
        if match := re.fullmatch(_IOTA, text):
            shape, sizes, order = (_numbers(part or "") for part in match.groups())
            if 0 < math.prod(sizes) <= MOST_CHIPS:
                return np.arange(math.prod(sizes)).reshape(sizes).transpose(order or range(len(sizes))).reshape(shape)
        else:
            dims, listed = map(_numbers, text.split("]", 1))
            if (devices := np.reshape(listed, dims)).size:
                return devices
    except (ValueError, TypeError):
        pass
    raise Error(f"'{text[:60]}' is no list of devices")


def replica_groups(text: str, meshes: dict[str, Mesh]) -> Groups:
    """From HLO's three spellings, or from StableHLO's `replica_group_mesh_axes`."""
    if text.startswith("{"):
        return tuple(tuple(_numbers(group)) for group in re.findall(r"\{([^{}]+)\}", text) if group.strip())
    if text.startswith("["):
        devices = _devices(text)
        return tuple(map(tuple, devices.reshape(-1, devices.shape[-1] if devices.ndim else 1).tolist()))
    if match := re.fullmatch(r"mesh(\[.*\].*?)\{(.*)\}", text, re.DOTALL):
        mesh = Mesh.parse(match[1])
        digits = mesh.digits(match[2])
    elif match := re.search(r"mesh\s*=\s*(.*),\s*axes\s*=\s*\[(.*)\]\s*>$", text, re.DOTALL):
        inline = re.sub(r'name\s*=\s*("[^"]*")\s*,\s*size', r"\1", match[1])
        if inline.startswith("@") and inline[1:] not in meshes:
            raise Error(f"there is no mesh {inline}{nearest(inline[1:], meshes)}")
        mesh = meshes[inline[1:]] if inline.startswith("@") else Mesh.parse(inline)
        digits = mesh.digits(re.sub(r",\s*sub_axis_info\s*=\s*", ":", match[2]))
    else:
        raise Error("the replica groups are malformed")
    if not (mesh.in_order and is_split((digits,))):
        raise Error("replica groups need different axes of a mesh whose devices are in order")
    return groups_of(digits, mesh.chips)
