"use strict";
// Users' text is only ever set as a text node or an attribute's value.

const DATA = JSON.parse(document.getElementById("data").textContent);
const ROWS_AT_ONCE = 100;
const FAILURES_AT_ONCE = 20;
// Worst first. A cell is drawn as the worst of its results, and each has a mark so that colour is not needed.
const LOOKS = new Map([
  ["crash", ["C", "crash"]],
  ["fail", ["✗", "wrong"]],
  ["error", ["E", "error"]],
  ["timeout", ["T", "timeout"]],
  ["flaky", ["~", "flaky"]],
  ["fallback", ["F", "fell back"]],
  ["known", ["K", "known failure"]],
  ["unsupported", ["U", "unsupported"]],
  ["pass", ["✓", "pass"]],
  ["inconclusive", ["?", "inconclusive"]],
  ["empty", ["∅", "passed on empty inputs"]],
  ["skipped", ["–", "skipped"]],
  ["none", ["·", "never run"]],
]);
const ORDER = [...LOOKS.keys()];
const NONE = ORDER.indexOf("none");
const NOTES = DATA.notes.map(([look, status, cause, reason]) => (
  { look, status, cause, reason, rank: ORDER.indexOf(look), text: `${cause} ${reason}`.toLowerCase() }));
const RUNS = DATA.runs.map((run) => ({ ...run, cells: new Map(run.cells) }));
const SHORT = new Map(DATA.short);
const OPS = [...new Set(RUNS.flatMap((run) => [...run.cells.keys()]))].sort();

const byId = (id) => document.getElementById(id);
const within = (value, low, high) => Math.max(low, Math.min(value, high));
const number = (count) => count.toLocaleString("en");

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const mark = (look) => element("span", { class: `mark ${look}`, "aria-hidden": true }, LOOKS.get(look)[0]);

// The matrix

let columns = [];
let rows = [];

function entriesOf(run, op) {
  const [check, dtype] = [byId("check").value, byId("dtype").value];
  const flat = run.cells.get(op) ?? [];
  const found = [];
  for (let i = 0; i < flat.length; i += 6) {
    const entry = {
      check: DATA.checks[flat[i]], dtype: DATA.dtypes[flat[i + 1]], note: NOTES[flat[i + 2]], count: flat[i + 3],
      group: run.groups[flat[i + 4]], example: run.examples[flat[i + 5]],
    };
    if ((!check || entry.check === check) && (!dtype || entry.dtype === dtype)) found.push(entry);
  }
  return found;
}

function rowOf(op) {
  const axis = byId("columns").value;
  const search = byId("search").value.trim().toLowerCase();
  const entries = RUNS.map((run) => entriesOf(run, op));
  const mentions = (entry) => entry.note.text.includes(search) || entry.example?.message.toLowerCase().includes(search);
  if (!op.toLowerCase().includes(search) && !entries.some((own) => own.some(mentions))) return null;
  const ranks = entries.map((own) => {
    const worst = new Map();
    for (const entry of own) worst.set(entry[axis], Math.min(entry.note.rank, worst.get(entry[axis]) ?? NONE));
    return columns.map((column) => worst.get(column) ?? NONE);
  });
  const show = byId("show").value;
  const has = (test) => entries.some((own) => own.some((entry) => test(entry.note)));
  const isWanted = !show ? true
    : show === "differ" ? ranks.some((own) => own.join() !== ranks[0].join())
    : show === "unexpected" ? has((note) => note.rank < ORDER.indexOf("known"))
    : has((note) => note.look === show);
  return isWanted ? { op, ranks } : null;
}

function drawHead() {
  const names = columns.map((name) =>
    element("th", { scope: "colgroup", colspan: RUNS.length, title: name }, SHORT.get(name) ?? name));
  const tag = (run, index) => element("th", { scope: "col", title: run.label }, `${index + 1}`);
  const tags = columns.flatMap(() => RUNS.map(tag));
  const corner = element("th", { scope: "col", rowspan: RUNS.length > 1 ? 2 : 1, "aria-label": "Operator" });
  return element("thead", {}, element("tr", {}, corner, names), RUNS.length > 1 && element("tr", {}, tags));
}

function drawRow({ op, ranks }) {
  const cells = columns.flatMap((column, c) => RUNS.map((run, r) => {
    const look = ORDER[ranks[r][c]];
    const [symbol, word] = LOOKS.get(look);
    const label = `${op}, ${column}, ${run.label}: ${word}`;
    const kind = r === 0 && RUNS.length > 1 ? `${look} first` : look;
    return element("td", { class: kind, tabindex: -1, title: label, "aria-label": label }, symbol);
  }));
  return element("tr", {}, element("th", { scope: "row", title: op }, op), cells);
}

function drawMore() {
  const body = byId("matrix").tBodies[0];
  body.append(...rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).map(drawRow));
  byId("more").hidden = body.rows.length === rows.length;
  byId("shown").textContent = !rows.length ? "No operator matches."
    : `${number(body.rows.length)} of ${number(rows.length)} operators are shown, those with failures first.`;
}

function draw() {
  const axis = byId("columns").value;
  const only = byId(axis).value;
  columns = (axis === "dtype" ? DATA.dtypes : DATA.checks).filter((name) => name && (!only || name === only));
  const urgency = (row) => within(Math.min(...row.ranks.flat()), ORDER.indexOf("flaky"), ORDER.indexOf("pass"));
  rows = OPS.map(rowOf).filter(Boolean).sort((a, b) => urgency(a) - urgency(b));
  byId("matrix").replaceChildren(drawHead(), element("tbody", {}));
  drawMore();
  byId("matrix").querySelector("tbody td")?.setAttribute("tabindex", 0);
}

function focusCell(cell) {
  byId("matrix").querySelector('td[tabindex="0"]')?.setAttribute("tabindex", -1);
  cell.setAttribute("tabindex", 0);
  cell.focus();
}

function onKey(event) {
  const cell = event.target.closest("tbody td");
  if (!cell || event.altKey || event.metaKey) return;
  const far = columns.length * RUNS.length;
  const step = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-15, 0], PageDown: [15, 0], Home: [0, -far], End: [0, far],
  }[event.key];
  if (step) {
    const body = byId("matrix").tBodies[0];
    const row = within(cell.parentNode.sectionRowIndex + step[0], 0, rows.length - 1);
    if (row >= body.rows.length) drawMore();
    focusCell(body.rows[row].cells[within(cell.cellIndex + step[1], 1, far)]);
  } else if (event.key === "Enter" || event.key === " ") {
    openCell(cell);
  } else {
    return;
  }
  event.preventDefault();
}

// One cell

function copyable(text, what) {
  const block = element("pre", { tabindex: 0 }, text);
  const button = element("button", { type: "button", "aria-live": "polite" }, `Copy ${what}`);
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // A page that is not served securely has no clipboard.
      getSelection().selectAllChildren(block);
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
    }
  });
  return element("div", { class: "copyable" }, block, button);
}

function picture({ shape: extents, rows: digits, worst }) {
  const side = 16;
  const square = (row, column, size, kind) => shape("rect", {
    class: kind, width: size, height: size,
    x: 2 + column * side + (side - size) / 2, y: 2 + row * side + (side - size) / 2,
  });
  const squares = digits.flatMap((line, row) => [...line].flatMap((ninths, column) => [
    square(row, column, side, "right"),
    ninths > 0 && square(row, column, (side - 1) * Math.sqrt(ninths / 9), "wrong"),
  ]));
  const [width, height] = [digits[0].length * side + 4, digits.length * side + 4];
  const caption = `Where the result of shape [${extents.join(", ")}] is wrong, with its last dimension across. `
    + "A square grows with the share of wrong elements, and the worst element is in the frame.";
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption };
  return element("figure", {},
    shape("svg", attributes, squares, square(...worst, side, "worst")), element("figcaption", {}, caption));
}

function failure(entries) {
  const { note, check, group } = entries[0];
  const { example } = entries.find((entry) => entry.example.map) ?? entries[0];
  const count = entries.reduce((sum, entry) => sum + entry.count, 0);
  const dtypes = [...new Set(entries.map((entry) => entry.dtype))].join(", ");
  const link = /^https?:\/\//i.test(group.issue)
    ? element("a", { href: group.issue, rel: "noopener noreferrer", target: "_blank" }, group.issue) : group.issue;
  return element("article", {},
    element("h3", {}, mark(note.look), `${note.status} in ${check}: ${note.cause}`),
    element("small", {}, `${number(count)} here (${dtypes}), and ${number(group.count)} of `
      + `${number(group.tried)} cases of this check in all`),
    note.reason && element("p", {}, element("b", {}, "Known: "), `${note.reason} `, link),
    group.lines.length > 0 && element("pre", { tabindex: 0 }, group.lines.join("\n")),
    group.script && copyable(group.script, "the script"),
    element("p", {}, "One case of this cell: ", element("code", {}, example.case), element("small", {}, example.message)),
    example.map && picture(example.map),
    copyable(example.rerun, "the rerun"));
}

function grouped(entries, keyOf) {
  const groups = new Map();
  for (const entry of entries) {
    if (!groups.has(keyOf(entry))) groups.set(keyOf(entry), []);
    groups.get(keyOf(entry)).push(entry);
  }
  return [...groups.values()];
}

function drawFailures(groups) {
  byId("cell-body").append(...groups.slice(0, FAILURES_AT_ONCE).map(failure));
  if (groups.length <= FAILURES_AT_ONCE) return;
  const more = element("button", { type: "button" }, `Show more of the other ${groups.length - FAILURES_AT_ONCE}`);
  more.addEventListener("click", () => {
    drawFailures(groups.slice(FAILURES_AT_ONCE));
    more.nextElementSibling.querySelector("pre").focus();
    more.remove();
  });
  byId("cell-body").append(more);
}

function openCell(cell) {
  const { op } = rows[cell.parentNode.sectionRowIndex];
  const run = RUNS[(cell.cellIndex - 1) % RUNS.length];
  const column = columns[Math.floor((cell.cellIndex - 1) / RUNS.length)];
  const axis = byId("columns").value;
  // A check that the backend cannot do is skipped for every dtype at once.
  const entries = entriesOf(run, op).filter((entry) => entry[axis] === column || entry[axis] === "");
  entries.sort((a, b) => a.note.rank - b.note.rank);
  const lines = grouped(entries.filter((entry) => !entry.group), (entry) => entry.note).map((alike) => {
    const { look, cause, reason } = alike[0].note;
    const count = number(alike.reduce((sum, entry) => sum + entry.count, 0));
    const where = [...new Set(alike.map((entry) => entry[axis === "dtype" ? "check" : "dtype"]))].join(", ");
    const why = [cause, reason].filter(Boolean).map((text) => `: ${text}`).join("");
    return element("div", {}, mark(look), `${count} ${LOOKS.get(look)[1]}${where && ` (${where})`}${why}`);
  });
  byId("cell-title").textContent = `${op}, ${column}, on ${run.label}`;
  byId("cell-body").replaceChildren(...(entries.length ? lines : ["Nothing was run here."]));
  drawFailures(grouped(entries.filter((entry) => entry.group), (entry) => entry.group));
  focusCell(cell);
  byId("cell").showModal();
  byId("cell").scrollTop = 0;
}

// Wiring

const present = ORDER.filter((look) => look === "none" || NOTES.some((note) => note.look === look));
const option = (value, text) => element("option", { value }, text);
byId("legend").append(...present.map((look) => element("span", {}, mark(look), LOOKS.get(look)[1])));
byId("show").append(...present.slice(0, -1).map((look) => option(look, `with any: ${LOOKS.get(look)[1]}`)));
byId("check").append(...DATA.checks.map((name) => option(name, name)));
byId("dtype").append(...DATA.dtypes.filter(Boolean).map((name) => option(name, name)));
byId("filters").addEventListener("input", draw);
byId("more").addEventListener("click", drawMore);
byId("matrix").addEventListener("keydown", onKey);
byId("matrix").addEventListener("click", (event) => event.target.matches("tbody td") && openCell(event.target));
byId("cell").addEventListener("click", (event) => {
  if (event.target === byId("cell") && event.offsetX < 0) byId("cell").close();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !byId("cell").open && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
draw();
