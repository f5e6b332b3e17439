// The fused graph: a row for each step, in the order in which they run, with an arc for each edge.

const STEP_HEIGHT = 30;
const GUTTER = 96;

function graphView() {
  const steps = report.graph;
  const edges = steps.flatMap((step, to) => step.inputs.map((from) => [from, to]));
  const refusals = (step) => step.reasons.filter(([kind]) => kind === "missed" || step.kind === "copy");
  const [holder, details] = [html("div", { class: "card" }), html("div", { class: "card details" })];
  let chosen = Math.max(steps.findIndex((step) => refusals(step).length), 0);
  let [shown, list] = [[], null];

  function arcs(first, end) {
    const rowOf = new Map(shown.map((step, row) => [step, row]));
    const y = (row) => (row - first + 0.5) * STEP_HEIGHT;
    const arc = ([from, to]) => {
      const [a, b] = [rowOf.get(from), rowOf.get(to)];
      const isChosen = from === chosen || to === chosen;
      if (a === undefined || b === undefined || b < first || a >= end) return null;
      if (a < first && b >= end && !isChosen) return null;
      const reach = Math.min(11 * Math.log2(b - a + 1), GUTTER - 14);
      const bend = Math.min((y(b) - y(a)) / 2, 24);
      const [near, far] = [GUTTER - 8, GUTTER - 8 - reach];
      const d = `M${near} ${y(a)}Q${far} ${y(a)} ${far} ${y(a) + bend}V${y(b) - bend}Q${far} ${y(b)} ${near} ${y(b)}`;
      return svg("path", { class: isChosen ? "edge chosen" : "edge", d });
    };
    return svg("svg", { width: GUTTER, height: (end - first) * STEP_HEIGHT }, edges.map(arc),
      shown.slice(first, end).map((step, n) => svg("circle", { class: `node ${steps[step].kind}`, cx: GUTTER - 8, cy: y(first + n), r: 4 })));
  }

  function row(index) {
    const step = steps[index];
    return html("button", { class: index === chosen ? "step chosen" : "step", style: `padding-left:${GUTTER + 4 + 16 * step.depth}px`, click: () => choose(index) },
      html("b", {}, step.name), html("span", { class: "muted grow" }, step.ops || step.results.join(", ")),
      refusals(step).length > 0 && html("span", { class: "badge missed" }, count(refusals(step).length, "reason")),
      step.time !== null && html("span", { class: "time" }, duration(step.time)));
  }

  function choose(index) {
    const step = steps[(chosen = index)];
    const neighbours = (title, found) => found.length > 0 &&
      [html("dt", {}, title), html("dd", {}, found.map((other) => [link(steps[other].name, () => choose(other)), " "]))];
    const entry = (title, value) => value && [html("dt", {}, title), html("dd", {}, value)];
    const reasons = [...refusals(step), ...step.reasons.filter((each) => !refusals(step).includes(each))];
    replace(details, html("h3", {}, step.name),
      html("dl", {}, entry("Ops", step.ops), entry("Gives", step.results.join(", ")), entry("Source", placeLink(step.place, step.kernel)),
        entry("Code", step.kernel && link(step.kernel, () => showCode(step.kernel))),
        neighbours("Reads", step.inputs), neighbours("Read by", edges.filter(([from]) => from === index).map(([, to]) => to))),
      reasons.map(([kind, text]) => html("p", {}, verdict(kind), " ", text)));
    if (shown.includes(index)) list.reveal(shown.indexOf(index));
  }

  function filter(text) {
    shown = [...steps.keys()].filter((n) => `${steps[n].name} ${steps[n].ops} ${steps[n].reasons}`.toLowerCase().includes(text));
    list = longList(shown.length, STEP_HEIGHT, 450, (first, end) => [shown.slice(first, end).map(row), arcs(first, end)]);
    replace(holder, list.box);
  }

  filter("");
  choose(chosen);
  return [
    note("Steps run from top to bottom, and an arc is an array that one hands to another. Choose a step to see why it is not fused, is copied, or runs on the host."),
    steps.length > 12 && searchBox(filter),
    html("div", { class: "graph" }, holder, details),
  ];
}
