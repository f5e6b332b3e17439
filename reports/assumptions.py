"""What an estimate had to assume or leave out, as statistics and as sentences."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..dialects import xla
from ..dialects.locations import positions
from ..runtime.image import Image
from ..runtime.plan import Assumed, EstimatePlan
from ..runtime.positions import source_positions
from ..support.wording import count_text, time_text

if TYPE_CHECKING:
    from ..runtime.simulator.activity import Activity, Trips

Row = dict[str, Any]
_HARMLESS = ("given", "spread")
"""Assumptions of these kinds do not make the total time provisional."""
_MOST_NAMED = 4


def assumption_statistics(assumptions: Sequence[Row] = (), untimed: Sequence[Row] = ()) -> dict[str, Any]:
    provisional = bool(untimed) or any(row["basis"] not in _HARMLESS for row in assumptions)
    return {"provisional": provisional, "assumptions": [*assumptions], "untimed": [*untimed]}


def untimed_row(op: xla.CustomCallOp, is_free: bool) -> Row:
    places = [str(position) for position in islice(positions(op.location), 2)]
    return {"target": op.target, "positions": places, "transfers_timed": not is_free}


def assumptions_made(image: Image, plan: EstimatePlan, activity: "Activity") -> list[Row]:
    """Lists the assumptions at the points that the estimate reached."""
    per_microsecond, tables = image.chip.clock_ghz * 1000, activity.tables
    rows, sites, other_exits = [], tables.sites, set(activity.exits())
    for assumed in plan.assumed:
        point = assumed.point
        if point.kind == "loop":
            other_exits -= set(exits := tables.exits(point.number))
            found = _loop(activity.trips(exits), assumed.basis, assumed.choice, per_microsecond)
        elif point.kind == "branch":
            found = _branch(assumed, activity, per_microsecond)
        else:
            found = {"basis": assumed.basis} if activity.guessed[sites[point.number]] else None
        if found:
            rows.append(_row(point.kind, assumed.name, point.positions, assumed.arguments) | found)
    for index in sorted(other_exits):  # these loops came without a record of what steers them
        places = [str(position) for position in source_positions(image, *tables.in_kernel(index))[:1]]
        rows.append(_row("loop", None, places) | (_loop(activity.trips([index]), "once", 1, per_microsecond) or {}))
    if not (plan.steering.points or rows) and activity.guessed.any():
        rows.append(_row("condition", None, []) | {"basis": "zero"})
    return rows


def _row(kind: str, name: str | None, places: Sequence[str], arguments: Sequence[int] = ()) -> Row:
    return {"kind": kind, "name": name, "positions": [*places], "arguments": [f"arg{place}" for place in arguments]}


def _loop(trips: "Trips", basis: str, limit: int, per_microsecond: float) -> Row | None:
    if not (trips.trips or trips.guesses):
        return None
    return {
        "basis": "cut" if basis == "bound" and trips.trips >= limit * trips.entries else basis,
        "entries": trips.entries,
        "trips": trips.trips,
        "microseconds_per_trip": trips.cycles / max(trips.trips, 1) / per_microsecond,
    }


def _branch(assumed: Assumed, activity: "Activity", per_microsecond: float) -> Row | None:
    point = assumed.point
    if not activity.outcomes[activity.tables.skips(point.number, 0)].any():
        return None
    skips = [activity.tables.skips(point.number, arm) for arm in range(len(point.arms))]
    skipped, entered = zip(*(activity.outcomes[each].sum(0).tolist() for each in skips))
    runs = [count // len(activity.spent) for count in (*entered[:-1], skipped[-2])]
    cycles = activity.cycles_of(point.arms[assumed.choice])
    return {
        "basis": assumed.basis,
        "arm": assumed.choice,
        "runs": runs,
        "microseconds_per_run": cycles / max(runs[assumed.choice], 1) / per_microsecond,
    }


def qualification(stats: dict[str, Any]) -> str:
    """Returns the few words that must stand beside a provisional total, or nothing for a firm one."""
    rows = [row for row in stats["assumptions"] if row["basis"] not in _HARMLESS]
    clauses = list(dict.fromkeys(map(_condition, rows)))
    if len(clauses) > _MOST_NAMED:
        clauses[_MOST_NAMED - 1 :] = [f"{len(clauses) - _MOST_NAMED + 1} more assumptions hold"]
    parts = [f"only if {' and '.join(clauses)}"] if clauses else []
    if count := len(stats["untimed"]):
        parts.append(f"without {count} custom call{'s' * (count > 1)}")
    return ", ".join(parts)


def _condition(row: Row) -> str:
    name = row["name"] or f"a {row['kind']}"
    match row["basis"]:
        case "bound":
            return f"{name} does not end early"
        case "heaviest":
            return f"{name} takes arm {row['arm']}"
        case "even":
            return "rows are shared out evenly"
        case "zero":
            return "unknown conditions are zero"
    return f"{name} runs {_times(row['trips'] // max(row['entries'], 1))}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def sentences(stats: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A heading and a sentence for each loop, branch and custom call, and one for all kernels of a kind."""
    for row in stats["assumptions"]:
        if row["kind"] in ("loop", "branch"):
            what = _about_loop(row) if row["kind"] == "loop" else _about_branch(row)
            yield row["name"] or row["kind"], f"{_place(row)}{what}{_remedy(row)}"
    for kind, what in (
        ("condition", "unknown conditions are taken as zero"),
        ("indices", "its kernel's indices are assumed to be spread evenly"),
        ("sizes", "rows are assumed to be shared out evenly"),
    ):
        if rows := [row for row in stats["assumptions"] if row["kind"] == kind]:
            more = f", here and in {count_text(len(rows) - 1, 'more kernel')}" * (len(rows) > 1)
            arguments = _listed(dict.fromkeys(name for row in rows for name in row["arguments"]))
            yield kind, f"{_place(rows[0])}{what}{more}" + f"; to settle it, give {arguments}" * bool(arguments)
    for row in stats["untimed"]:
        copies = "; the copies to and from the host are timed, as other ops run there with it" * row["transfers_timed"]
        yield "not timed", f"{_place(row)}the custom call '{row['target']}' is not registered{copies}"


def _place(row: Row) -> str:
    first, *origins = row["positions"] or [""]
    return first and f"{first}{''.join(f' (from {origin})' for origin in origins)}: "


def _about_loop(row: Row) -> str:
    trips = _times(row["trips"]) + f" in {row['entries']:,} passes through it" * (row["entries"] > 1)
    ran = {
        "once": f"its trips are not known, and it ran {trips}",
        "bound": f"it may end early, and ran to its bound, {trips}",
        "cut": f"it may end early, and was stopped short of its bound; it ran {trips}",
        "given": f"it ran {trips}, as given",
    }[row["basis"]]
    return ran + f"; a trip takes {time_text(row['microseconds_per_trip'])}" * bool(row["trips"])


def _about_branch(row: Row) -> str:
    why = "as given" if row["basis"] == "given" else "which has the most work, as the choice is not known"
    taken = f"arm {row['arm']} of {len(row['runs'])} was taken, {why}"
    return f"{taken}; its kernels take {time_text(row['microseconds_per_run'])}"


def _remedy(row: Row) -> str:
    if row["basis"] == "given":
        return ""
    if not row["name"]:
        return "; to give values, compile the program from its source"
    choice = f"{row['name']}={'TRIPS' if row['kind'] == 'loop' else 'ARM'}"
    return f"; give {_listed(row['arguments'])}, or {choice}" if row["arguments"] else f"; give {choice}"


def _listed(names: Collection[str]) -> str:
    more = len(names) - _MOST_NAMED
    *first, last = [*islice(names, _MOST_NAMED), *[f"{more} more"] * (more > 0)] or [""]
    return f"{', '.join(first)} and {last}" if first else last
