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
from ..support.wording import count_text

_NAME = r"""(?:"([^"]*)"|'([^']*)')"""
_AXIS = re.compile(rf"{_NAME}(?:\s*:\s*\((\d{{1,9}})\)(\d{{1,9}}))?")
_LIST = r"[\d,\s]*+"
_IOTA = rf"\[({_LIST})\]\s*<=\s*\[({_LIST})\](?:\s*T\(({_LIST})\))?"
_GSPMD = re.compile(
    rf"\{{\s*(?:(replicated|manual|maximal|unknown|unreduced)|devices=(\[{_LIST}\](?:<=\[{_LIST}\](?:T\({_LIST}\))?|{_LIST}))"
    r"\s*(last_tile_dim_replicate|last_tile_dims=\{[^{}]*\})?)"
)
_NAMED = re.compile(
    r"\{\s*(?:maximal_)?mesh(\[[^\[\]]*\](?:\s*,\s*device_ids\s*=\s*\((?:[^()]|\([^()]*\))*+\))?)"
    r"(?:\s*,\s*\[([^\[\]]*)\])?((?:\s*,\s*(?:replicated|unreduced|manual)(?:\s*=\s*\w*\{[^{}]*\})?)*+)"
)
"""HLO's named shardings, such as `{mesh['a'=2], [{'a'}, {}]}`."""
_SHARDY = re.compile(r'<\s*(?:@([\w$.-]+|"[^"]*")|mesh<([^<>]*)>)\s*,\s*\[([^\[\]]*)\]([^<>]*)>')


class Mesh(NamedTuple):
    axes: dict[str, Digit]
    in_order: bool = True
    """Whether each axis is a digit of the device's number."""

    @staticmethod
    def parse(text: str) -> "Mesh":
        sizes = [(double or single, int(n)) for double, single, n in re.findall(rf"{_NAME}\s*=\s*(\d{{1,9}})", text)]
        stride, axes = math.prod(size for _, size in sizes), {}
        if not 0 < stride <= MOST_CHIPS or len(dict(sizes)) < len(sizes):
            raise Error(f"a mesh needs axes with different names, and from 1 to {MOST_CHIPS} devices")
        for name, size in sizes:
            stride //= size
            axes[name] = size, stride
        ids = device_ids(text)
        if len(ids) < 2:
            return Mesh(axes)
        if len(ids) != count(axes.values()):
            raise Error(f"the mesh has {count_text(count(axes.values()), 'device')}, but lists {len(ids)}")
        listed = {name: (size, ids[stride] if size > 1 else 1) for name, (size, stride) in axes.items()}
        digits = merged(listed.values())
        return Mesh(listed) if is_split((digits,), len(ids)) and digits == digits_listing(ids) else Mesh(axes, False)

    @property
    def chips(self) -> int:
        return count(self.axes.values())

    def digit(self, name: str, before: int = 1, size: int | None = None) -> Digit:
        """Returns an axis as a digit. With a `size`, it returns Shardy's sub-axis `name:(before)size`."""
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
    """How each dimension is split. None replicates a tensor of any rank."""
    open: tuple[int, ...] | None = ()
    """The dimensions that propagation may split further. None stands for all of them."""
    chips: int = 0
    """The number of chips, or 0 if the sharding does not say."""
    manual: Digits | None = ()
    """The manual axes. None stands for all the chips."""
    exact: bool = True
    """Whether it says which chip has which part, and not only how many parts there are."""
    mesh: Mesh | None = None
    """The mesh is known only for Shardy, whose manual regions name their axes."""
    unreduced: Digits | None = ()
    """The axes along which chips hold terms that are still to be combined. None stands for all the chips."""
    combiner: str = "add"


def shardy_shardings(text: str, meshes: dict[str, Mesh]) -> list[Sharding]:
    found = []
    for name, inline, body, rest in _SHARDY.findall(text):
        if name and name.strip('"') not in meshes:
            raise Error(f"there is no mesh @{name}{nearest(name, meshes)}")
        found.append(_on_mesh(meshes[name.strip('"')] if name else Mesh.parse(inline), body, rest))
    if not found and re.search(r"[@{]", text):
        raise Error("the sharding is malformed")
    return found


def _on_mesh(mesh: Mesh, body: str, rest: str) -> Sharding:
    """Parses a sharding. `body` lists each dimension's axes, and `rest` the replicated, unreduced and manual axes."""
    if mesh.chips == 1:
        return Sharding(None, None)
    dims = re.findall(r"\{([^{}]*)\}", body)
    split = tuple(merged(mesh.digits(dim)) for dim in dims)
    roles = {role: (word, axes) for role, word, axes in re.findall(r"(\w+)(?:\s*=\s*(\w*)\s*(\{[^{}]*\}))?", rest)}

    def digits(role: str) -> Digits:
        axes = roles[role][1] if role in roles else "{}"
        return merged(mesh.digits(axes) if axes else mesh.axes.values())

    manual, unreduced = digits("manual"), digits("unreduced")
    if not is_split((*split, manual, unreduced)):
        raise Error("the sharding uses a mesh axis twice")
    open = tuple(d for d, dim in enumerate(dims) if dim.rstrip().endswith("?"))
    combiner = {"max": "maximum", "min": "minimum"}.get(roles.get("unreduced", ("",))[0], "add")
    return Sharding(split, open, mesh.chips, manual, mesh.in_order, mesh, unreduced, combiner)


def _named(axes: str, body: str, rest: str) -> Sharding:
    mesh = Mesh.parse(axes)
    if mesh.chips == 1:
        return Sharding(None, None, manual=None) if "manual" in rest else Sharding(None)
    sharding = _on_mesh(mesh, body, rest)._replace(mesh=None)
    if count(sharding.manual or ()) == mesh.chips:
        return Sharding(None, None, mesh.chips, manual=None)
    return sharding._replace(split=sharding.split or None)


def gspmd_shardings(text: str) -> list[Sharding]:
    """Parses a GSPMD sharding, or one for each member of a tuple."""
    whole = {
        "manual": Sharding(None, None, manual=None),
        "unknown": Sharding(None, None),
        "unreduced": Sharding(None, unreduced=None),
    }
    found = [
        _named(*named) if named[0] else whole.get(word, Sharding(None)) if word else _tiled(_devices(devices), last)
        for *named, word, devices, last in re.findall(f"{_NAMED.pattern}|{_GSPMD.pattern}", text)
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
    last_dims = dict(zip(kinds, split[rank:]))
    manual, unreduced = (last_dims.get(kind, ()) for kind in ("manual", "unreduced"))
    return Sharding(split[:rank], (), devices.size, manual, exact, unreduced=unreduced)


def gspmd_text(split: Split, chips: int, manual: Digits = (), role: str = "manual") -> str:
    """With the role `unreduced`, the `manual` axes are marked as that."""
    if count(manual) == chips > 1 or not (any(split) or manual):
        return f"{{{role}}}" if manual else "{replicated}"
    used, rest, stride = [*flat(split), *manual], [], chips
    for size, below in [*sorted(used, key=lambda digit: -digit[1]), (1, 1)]:
        rest += [(stride // (size * below), size * below)] * (stride > size * below)
        stride = below
    listed = sorted(used + rest, key=lambda digit: -digit[1])
    groups = {name: digits for name, digits in ((role, manual), ("replicated", rest)) if digits}
    parts = ([count(digits) for digits in (*split, *groups.values())], [size for size, _ in listed])
    tiles, sizes, order = (",".join(map(str, part)) for part in (*parts, map(listed.index, used + rest)))
    last = f" last_tile_dims={{{', '.join(groups)}}}" if manual else " last_tile_dim_replicate" * bool(rest)
    transposition = f"T({order})" * (len(listed) > 1)  # XLA refuses one of a single dimension
    return f"{{devices=[{tiles}]<=[{sizes}]{transposition}{last}}}"


def _numbers(text: str) -> list[int]:
    return [int(n) for n in re.findall(r"-?\d{1,18}", text)]


def device_ids(mesh: str) -> list[int]:
    """Parses a mesh's list of devices, or HLO's iota with an optional transposition, such as `([2,2]T(1,0))`."""
    text = mesh.partition("device_ids")[2]
    if match := re.match(rf"\s*=\s*\(\s*(\[({_LIST})\](?:\s*T\({_LIST}\))?)", text):
        return _devices(f"[{math.prod(_numbers(match[2]))}]<={match[1]}").tolist()
    return _numbers(text)


def _devices(text: str) -> Array:
    """Parses `[2,2]<=[4]`, with an optional transposition, or `[2,2]0,1,2,3`."""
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
    """Parses replica groups in any of HLO's three spellings, or StableHLO's `replica_group_mesh_axes`."""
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
