// Memory over time, and the buffers at one moment.

const ROLES = ["argument", "constant", "result", "temporary", "kernel"];

/** For each role, the bytes that it and the roles before it hold at each time. */
function stackedLoads(buffers, end) {
  let below = new Float64Array(end + 1);
  return ROLES.filter((role) => buffers.some((row) => row.role === role)).map((role) => {
    const changes = new Float64Array(end + 2);
    for (const row of buffers.filter((row) => row.role === role)) {
      changes[row.live[0]] += row.bytes;
      changes[row.live[1]] -= row.bytes;
    }
    let held = 0;
    below = below.map((base, time) => base + (held += changes[time]));
    return { role, load: below };
  });
}

function momentName(time) {
  const step = report.memory.moments.findLastIndex((moment) => moment <= time);
  if (step < 0) return "before the first kernel";
  return `${report.memory.moments[step] === time ? "in" : "after"} ${report.graph[step].name}`;
}

function bufferTable(rows) {
  const padding = (row) => row.bytes - row.unpadded_bytes;
  const why = (row) => row.padded.map(([size, padded]) => `${size} is padded to ${padded}`).join(", ") || (padding(row) ? "memory comes in whole rows" : "");
  return table(rows, [
    { title: "Buffer", style: "name", value: (row) => row.name, cell: (row) => swatch(row.role, row.name) },
    { title: "Type", style: "mono", value: (row) => row.shape },
    { title: "Size", numeric: true, value: (row) => row.bytes, cell: (row) => bytes(row.bytes) },
    { title: "Padding", numeric: true, value: padding, cell: (row) => (padding(row) ? bytes(padding(row)) : "–") },
    { title: "Why", style: "wide muted", value: why },
    sourceColumn,
  ], { sortBy: 2, page: 6 });
}

function memoryChart(space) {
  const { buffers, peak_time: peakTime, peak_bytes: peak } = report.memory.spaces[space];
  const [width, height, left, top, bottom, end] = [1120, 220, 72, 16, 24, report.memory.end];
  const capacity = report.machine.capacities[space];
  const showsCapacity = capacity && capacity < 2 * peak;
  const highest = Math.max(peak, showsCapacity ? capacity : 1);
  const x = (time) => left + (time / end) * (width - left - 8);
  const y = (size) => height - bottom - (size / highest) * (height - top - bottom);
  const layers = stackedLoads(buffers, end);
  const outline = (load) => Array.from(load.subarray(0, end), (size, time) =>
    (time && size === load[time - 1] ? "" : `H${x(time).toFixed(1)}V${y(size).toFixed(1)}`)).join("");
  const spacing = 2 ** Math.max(Math.ceil(Math.log2(highest / 4)), 0);
  const ticks = Array.from({ length: Math.floor(highest / spacing) + 1 }, (_, n) => n * spacing);
  const [cursor, details] = [svg("path", { class: "cursor" }), html("div")];

  function choose(time) {
    const live = buffers.filter((row) => row.live[0] <= time && time < row.live[1]);
    const sum = (key) => live.reduce((total, row) => total + row[key], 0);
    cursor.setAttribute("d", `M${x(time + 0.5)} ${top - 8}V${height - bottom}`);
    replace(details,
      html("p", {}, html("b", {}, `${time === peakTime ? "At the peak," : "Live"} ${momentName(time)}: `),
        `${bytes(sum("bytes"))}${capacity ? ` of ${bytes(capacity)}` : ""} in ${count(live.length, "buffer")}, with ${bytes(sum("bytes") - sum("unpadded_bytes"))} of padding. `,
        time !== peakTime && link("Back to the peak", () => choose(peakTime))),
      bufferTable(live));
  }

  function click(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const time = ((((event.clientX - box.left) / box.width) * width - left) / (width - left - 8)) * end;
    choose(Math.min(Math.max(Math.floor(time), 0), end - 1));
  }

  choose(peakTime);
  const plot = svg("svg", { viewBox: `0 0 ${width} ${height}`, class: "pickable", role: "img", "aria-label": `${space} over time`, click },
    ticks.map((size) => [svg("path", { class: "grid", d: `M${left} ${y(size)}H${x(end)}` }),
      svg("text", { x: left - 6, y: y(size) + 4, "text-anchor": "end" }, bytes(size))]),
    [...layers].reverse().map(({ role, load }) => svg("path", { class: `fill ${role}`, d: `M${left} ${y(0)}${outline(load)}H${x(end)}V${y(0)}z` })),
    showsCapacity && [svg("path", { class: "limit", d: `M${left} ${y(capacity)}H${x(end)}` }),
      svg("text", { x: x(end), y: y(capacity) - 5, "text-anchor": "end", class: "limit-text" }, `capacity, ${bytes(capacity)}`)],
    cursor,
    svg("text", { x: (left + width) / 2, y: height - 6, "text-anchor": "middle" }, "the program's ops, in order; click to see what is live"));
  const keys = layers.map(({ role }) => swatch(role, role === "kernel" ? "a kernel's windows and temporaries" : role));
  return [html("div", { class: "card chart" }, plot, html("p", { class: "keys" }, keys)), details];
}

function memoryView() {
  const [names, view] = [Object.keys(report.memory.spaces).map((space) => space.toUpperCase()), html("div")];
  const show = (name) => replace(view, tabs(names, name, show), memoryChart(name.toLowerCase()));
  return show(names[0]);
}
