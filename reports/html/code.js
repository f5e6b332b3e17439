// Two stages of one kernel side by side. Choosing a line marks all that came from the same line of the input.

const LINE_HEIGHT = 19;
const STAGES = ["input", "imported", "optimized", "tiled", "planned", "lowered", "scheduled"];
const TOKEN = /("(?:[^"\\]|\\.)*")|(\/\/.*)|(%[\w.$-]+|\b[vsmap]\d+\b)|(\b(?:xla|tpu|func|stablehlo|chlo)\.[\w.]+|(?<=^ +|[{;] )[a-z][\w.]*(?= |;|$))|(tensor<[^>]*>)/g;
const TOKEN_KINDS = ["string", "comment", "value", "op", "type"];
const packedListings = new Map(embedded("listings"));
const viewer = { node: html("div"), kernel: null, listing: {}, marked: [], stages: ["optimized", "scheduled"], panes: [] };

async function unpacked(kernel) {
  const data = Uint8Array.from(atob(packedListings.get(kernel)), (character) => character.charCodeAt(0));
  return new Response(new Blob([data]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function highlighted(text) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = TOKEN_KINDS[match.slice(1).findIndex(Boolean)];
    parts.push(text.slice(done, match.index), html("span", { class: `token-${kind}` }, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

function codePane(side) {
  const stages = STAGES.filter((stage) => stage in viewer.listing);
  const stage = stages.includes(viewer.stages[side]) ? viewer.stages[side] : stages.at(-side);
  const lines = viewer.listing[stage] ?? [];
  const isMarked = (line) => line[1].some((place) => viewer.marked.includes(place));
  const hottest = lines.reduce((most, line) => Math.max(most, line[2] ?? 0), 0);
  const gutter = (line, n) => hottest
    ? html("span", { class: "gutter runs", title: "How often the bundle issued", style: `--heat:${(line[2] ?? 0) / hottest}` }, line[2] === undefined ? "" : number(line[2]))
    : html("span", { class: "gutter" }, stage === "input" ? report.places[line[1][0]]?.line : n + 1);
  const list = longList(lines.length, LINE_HEIGHT, 520, (first, end) => lines.slice(first, end).map((line, n) =>
    html("div", { class: isMarked(line) ? "line marked" : "line", click: () => getSelection().isCollapsed && mark(line[1], side) },
      gutter(line, first + n), highlighted(line[0]))));
  const choose = (next) => ((viewer.stages[side] = next), drawCode());

  /** To the marked line that ran most often; without a mark, to the hottest of all. */
  function seek() {
    const found = [...lines.keys()].filter((n) => !viewer.marked.length || isMarked(lines[n]));
    list.reveal(found.reduce((best, n) => ((lines[n][2] ?? 0) > (lines[best][2] ?? 0) ? n : best), found[0] ?? 0));
  }

  return { list, seek, node: html("div", { class: "card pane" }, tabs(stages, stage, choose), list.box) };
}

function mark(places, side) {
  viewer.marked = places;
  viewer.panes.forEach((pane, other) => (other === side || !places.length ? pane.list.refresh() : pane.seek()));
  const sources = [...new Set(places.map((place) => report.places[place].source))];
  replace(viewer.status, sources.length ? `From ${sources.join(", ")}` : "Click a line to mark all that came from the same line of the input.");
}

function drawCode() {
  const row = report.kernels.find((each) => each.name === viewer.kernel);
  const picker = html("select", { "aria-label": "Kernel", change: (event) => loadCode(event.target.value) },
    [...packedListings.keys()].map((name) => html("option", { value: name, selected: name === viewer.kernel && "" }, name)));
  const stalls = Object.entries(row?.stall_cycles ?? {}).filter(([, cycles]) => cycles > 0.02 * row.cycles).sort((a, b) => b[1] - a[1]);
  const facts = row && [duration(row.microseconds), count(row.launches, "launch", "launches"), count(row.bundles, "bundle"), count(row.spills, "spill"),
    ...stalls.map(([cause, cycles]) => `${cause.replaceAll("_", " ")} stalls ${percent(cycles / row.cycles)}`)].join(" · ");
  viewer.panes = [0, 1].map(codePane);
  viewer.status = note();
  replace(viewer.node, html("p", { class: "keys" }, picker, facts), html("div", { class: "panes" }, viewer.panes.map((pane) => pane.node)), viewer.status);
  mark(viewer.marked);
  viewer.panes.forEach((pane) => pane.seek());
}

/** A kernel that several layers share shows the first one's lines, so a place in another is marked by its twin there. */
async function loadCode(kernel, place) {
  viewer.kernel = kernel;
  const listing = await unpacked(kernel);
  if (viewer.kernel !== kernel) return;
  const source = report.places[place]?.source;
  const twin = report.places[place]?.twin ?? place;
  viewer.marked = source ? [...report.places.keys()].filter((n) => n === twin || report.places[n].source === source) : [];
  viewer.listing = listing;
  drawCode();
}

async function showCode(kernel, place) {
  await loadCode(kernel, place);
  document.getElementById("code").scrollIntoView();
}

function codeView() {
  loadCode([...packedListings.keys()][0]);
  return viewer.node;
}
