// The page.

function section(id, title, content) {
  return html("section", { id }, html("h2", {}, title), content);
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = getComputedStyle(root).colorScheme === "dark";
  root.dataset.theme = isDark ? "light" : "dark";
}

function page() {
  const { name, cores } = report.machine;
  const settings = Object.entries(report.options).map(([option, value]) => `${option} = ${value}`);
  const parts = [
    ["kernels", "Kernels", stats, kernelTable],
    ["lines", "Source lines", report.lines.length, lineTable],
    ["memory", "Memory", Object.keys(report.memory.spaces).length, memoryView],
    ["graph", "Fused graph", report.graph.length, graphView],
    ["code", "Code", packedListings.size, codeView],
    ["remarks", "Remarks", report.remarks.length, remarkTable],
  ].filter(([, , isThere]) => isThere);
  document.title = `${baseName(report.program)} · tpu-opt report`;
  return [
    html("nav", {}, html("div", {}, html("a", { href: "#", class: "brand" }, "tpu-opt"),
      parts.map(([id, title]) => html("a", { href: `#${id}` }, title)),
      html("button", { class: "theme", click: switchTheme, title: "Light or dark", "aria-label": "Light or dark" }, "◐"))),
    html("main", {},
      html("header", {}, html("h1", { title: report.program }, baseName(report.program)),
        html("p", { class: "muted" }, [`TPU ${name}`, count(cores, "core"), ...settings].join(" · "), " · ",
          html("b", { class: "simulated" }, "Times are simulated, not measured on a TPU"))),
      headline(),
      html("div", { class: stats ? "pair" : null },
        (stats || report.advice.length > 0) && section("advice", "Advice", adviceList()), stats && section("roofline", "Roofline", roofline())),
      parts.map(([id, title, , content]) => section(id, title, content()))),
  ];
}

filled(document.body, {}, page());
