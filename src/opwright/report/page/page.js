// The view lives in the address after the #, so that reloading, going back and sending the link all keep it.

const FILTERS = ["search", "columns", "run", "check", "dtype", "show"];
const NO_CELL = { op: "", column: "", on: "" };
const FIRST_VIEW = { search: "", columns: "dtype", run: "", check: "", dtype: "", show: "", sort: "", section: "", ...NO_CELL };
let current = null;

function viewInAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = Object.fromEntries(Object.entries(FIRST_VIEW).map(([name, usual]) => [name, given.get(name) ?? usual]));
  // A link may have been made for another report.
  for (const name of FILTERS.slice(1)) {
    if (![...byId(name).options].some((option) => option.value === view[name])) view[name] = FIRST_VIEW[name];
  }
  return view;
}

function show() {
  const view = viewInAddress();
  const changed = (...names) => names.some((name) => current?.[name] !== view[name]);
  for (const name of FILTERS) if (byId(name).value !== view[name]) byId(name).value = view[name];
  if (changed(...FILTERS)) drawMatrix(view);
  if (changed("sort")) {
    const column = within(Math.abs(parseInt(view.sort, 10) || 1), 1, 5) - 1;
    for (const table of document.querySelectorAll(".sortable")) sortTable(table, column, view.sort.startsWith("-"));
  }
  if (changed("section") && view.section) byId(view.section)?.scrollIntoView();
  const run = OPS.includes(view.op) && RUNS[view.on - 1];
  current = view;
  if (!run) return byId("cell").close();
  drawCell(run, view);
  if (!byId("cell").open) byId("cell").showModal();
}

function go(changes, { replaces = false } = {}) {
  const entries = Object.entries({ ...current, ...changes }).filter(([name, value]) => value !== FIRST_VIEW[name]);
  history[replaces ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(entries)}`);
  show();
}

function openCell(cell) {
  focusCell(cell);
  go(placeOf(cell));
}

function fillFilters() {
  const isPresent = (look) => ["unproven", "none"].includes(look) || NOTES.some((note) => note.look === look);
  const looks = ORDER.filter(isPresent);
  const option = (value, text) => element("option", { value }, text);
  byId("legend").append(...looks.map((look) => element("span", {}, mark(look), wordFor(look))));
  byId("show").append(...looks.slice(0, -1).map((look) => option(look, `with any: ${wordFor(look)}`)));
  byId("run").append(...RUNS.map((run) => option(run.index + 1, run.label)));
  byId("check").append(...DATA.checks.map((name) => option(name, name)));
  byId("dtype").append(...DATA.dtypes.filter(Boolean).map((name) => option(name, name)));
}

function listen() {
  // One search is one step back, however many keys it took.
  byId("filters").addEventListener("input", ({ target }) =>
    go({ [target.id]: target.value }, { replaces: target.id === "search" && current.search !== "" }));
  byId("more").addEventListener("click", drawMore);
  byId("matrix").addEventListener("click", ({ target }) => target.matches("tbody td") && openCell(target));
  byId("matrix").addEventListener("keydown", (event) => {
    const cell = event.target.closest("tbody td");
    if (!cell || event.altKey || event.metaKey) return;
    if (event.key === "Enter" || event.key === " ") openCell(cell);
    else if (!moveFrom(cell, event.key)) return;
    event.preventDefault();
  });
  byId("cell").addEventListener("close", () => current.op && !byId("cell").open && go(NO_CELL));
  byId("cell").addEventListener("click", (event) => event.target === byId("cell") && event.offsetX < 0 && go(NO_CELL));
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      go({ section: link.hash.slice(1) }, { replaces: current.section === link.hash.slice(1) });
      byId(current.section).scrollIntoView();
    });
  }
  // A link to a cell keeps the place on the page, and clears the filters that would hide the cell's results.
  document.querySelector("main").addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#op="]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go({ columns: "dtype", check: "", dtype: "", ...Object.fromEntries(new URLSearchParams(link.hash.slice(1))) });
  });
  for (const heading of document.querySelectorAll(".sortable thead button")) {
    const column = `${heading.parentNode.cellIndex + 1}`;
    heading.addEventListener("click", () => go({ sort: (current.sort || "1") === column ? `-${column}` : column }));
  }
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || byId("cell").open || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
  addEventListener("popstate", show);
  addEventListener("hashchange", show);
}

fillFilters();
listen();
show();
