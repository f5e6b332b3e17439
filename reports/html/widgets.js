"use strict";
// Shared helpers. Text enters the page only through `append` and `setAttribute`, which never parse it as markup.

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);
const report = embedded("figures");
const stats = report.statistics;

function filled(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key, value);
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(key, value);
  }
  node.append(...children.flat(3).filter((child) => child || child === 0));
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const replace = (node, ...children) => (node.replaceChildren(), filled(node, {}, children));

const formats = [0, 1, 2].map(
  (digits) => new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }),
);
const number = (value, digits = 0) => formats[digits].format(value);
const rounded = (value) => number(value, value >= 100 ? 0 : value >= 10 ? 1 : 2);
const percent = (share) => `${number(100 * share, share > 0 && share < 0.1 ? 1 : 0)}%`;
const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
const duration = (us) => (us >= 1e6 ? `${rounded(us / 1e6)} s` : us >= 1e3 ? `${rounded(us / 1e3)} ms` : `${rounded(us)} µs`);

function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  return power ? `${number(size / 1024 ** power, 1)} ${"KMGT"[power - 1]}iB` : `${number(size)} B`;
}

const baseName = (path) => path.split(/[\\/]/).pop();
const note = (...children) => html("p", { class: "note" }, children);
const swatch = (kind, text = kind) => html("span", { class: "key" }, html("i", { class: `fill ${kind}` }), text);
const link = (text, click, title) => html("button", { class: "link", click, title }, text);

/** A source location, which leads to the code that came from it. */
function placeLink(place, kernel) {
  const row = report.places[place];
  if (!row) return "";
  const target = kernel ?? row.kernel;
  const text = baseName(row.source);
  return target ? link(text, () => showCode(target, place), row.source) : html("span", { title: row.source }, text);
}

/** A sortable table that shows its rows a page at a time. A column has a title, a value and perhaps a cell. */
function table(rows, columns, { sortBy, filter, page = 12 } = {}) {
  let column = columns[sortBy];
  let [descending, shown, wanted] = [true, page, ""];
  const [head, body, foot] = [html("tr"), html("tbody"), html("div", { class: "more" })];
  const compare = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true }));

  function sort(next) {
    descending = next === column ? !descending : Boolean(next.numeric);
    column = next;
    draw();
    head.children[columns.indexOf(next)].firstChild.focus({ preventScroll: true });
  }

  function draw() {
    const kept = rows.filter((row) => !wanted || filter(row).toLowerCase().includes(wanted));
    if (column) kept.sort((a, b) => (descending ? -1 : 1) * compare(column.value(a), column.value(b)));
    const order = descending ? "descending" : "ascending";
    const align = (each) => (each.numeric ? "number" : each.style);
    replace(head, columns.map((each) =>
      html("th", { class: align(each), title: each.help, "aria-sort": each === column && order },
        html("button", { click: () => sort(each) }, each.title))));
    replace(body, kept.slice(0, shown).map((row) =>
      html("tr", {}, columns.map((each) => html("td", { class: align(each) }, (each.cell ?? each.value)(row))))));
    const more = () => ((shown *= 4), draw());
    replace(foot, kept.length > shown && link(`Show more of ${number(kept.length)}`, more), !kept.length && "None.");
  }

  draw();
  const search = filter && rows.length > page && searchBox((text) => ((wanted = text), draw()));
  return html("div", {}, search, html("div", { class: "card table" }, html("table", {}, html("thead", {}, head), body), foot));
}

function searchBox(changed) {
  const input = (event) => changed(event.target.value.toLowerCase());
  return html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", input });
}

/** A scrolling list that holds only the rows in view. `draw(first, end)` gives them. */
function longList(length, rowHeight, height, draw) {
  const rows = html("div", { class: "rows" });
  const box = html("div", { class: "long", tabindex: 0, style: `max-height:${height}px`, scroll: () => refresh() },
    html("div", { style: `height:${length * rowHeight + 14}px` }, rows));

  function refresh() {
    const first = Math.max(Math.floor(box.scrollTop / rowHeight) - 10, 0);
    rows.style.top = `${first * rowHeight}px`;
    replace(rows, draw(first, Math.min(first + Math.ceil(height / rowHeight) + 20, length)));
  }

  function reveal(row) {
    const top = row * rowHeight;
    if (top < box.scrollTop || top > box.scrollTop + height - 2 * rowHeight) box.scrollTop = top - height / 3;
    refresh();
  }

  refresh();
  return { box, refresh, reveal };
}

function tabs(names, chosen, choose) {
  return html("div", { class: "tabs" }, names.map((name) =>
    html("button", { "aria-pressed": String(name === chosen), click: () => choose(name) }, name)));
}
