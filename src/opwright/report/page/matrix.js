// The matrix of operators, by dtype or by check.

const ROWS_AT_ONCE = 100;
// What is drawn: the runs and the names across, and each operator's looks by run and then by column.
const matrix = { runs: [], columns: [], rows: [] };

function rowOf(op, view) {
  const search = view.search.trim().toLowerCase();
  const entries = matrix.runs.map((run) => entriesOf(run, op, view));
  if (!op.toLowerCase().includes(search) && !entries.flat().some((entry) => mentions(entry, search))) return null;
  const looks = entries.map((own) => {
    const cells = grouped(own, (entry) => entry[view.columns]);
    return matrix.columns.map((column) => lookOf(cells.get(column) ?? [], view));
  });
  const worst = Math.min(...looks.flat().map(rankOf));
  const isWanted = !view.show ? true
    : view.show === "differ" ? looks.some((own) => own.join() !== looks[0].join())
    : view.show === "unexpected" ? worst < rankOf("known")
    : looks.flat().includes(view.show) || entries.flat().some((entry) => entry.note.look === view.show);
  return isWanted ? { op, looks, urgency: within(worst, rankOf("flaky"), rankOf("pass")) } : null;
}

function drawHead() {
  const { runs, columns } = matrix;
  const names = columns.map((name) =>
    element("th", { scope: "colgroup", colspan: runs.length, title: name }, SHORT.get(name) ?? name));
  const tag = (run) => element("th", { scope: "col", title: run.label }, `${run.index + 1}`);
  const corner = element("th", { scope: "col", rowspan: runs.length > 1 ? 2 : 1, "aria-label": "Operator" });
  const tags = runs.length > 1 && element("tr", {}, columns.flatMap(() => runs.map(tag)));
  return element("thead", {}, element("tr", {}, corner, names), tags);
}

function drawRow({ op, looks }) {
  const cells = matrix.columns.flatMap((column, c) => matrix.runs.map((run, r) => {
    const look = looks[r][c];
    const label = `${op}, ${column}, ${run.label}: ${wordFor(look)}`;
    const kind = r === 0 && matrix.runs.length > 1 ? `${look} first` : look;
    return element("td", { class: kind, tabindex: -1, title: label, "aria-label": label }, LOOKS.get(look));
  }));
  return element("tr", {}, element("th", { scope: "row", title: op }, op), cells);
}

function drawMore() {
  const { rows } = matrix;
  const body = byId("matrix").tBodies[0];
  body.append(...rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).map(drawRow));
  byId("more").hidden = body.rows.length === rows.length;
  byId("shown").textContent = !rows.length ? "No operator matches."
    : `${number(body.rows.length)} of ${number(rows.length)} operators are shown, those with failures first.`;
}

function drawMatrix(view) {
  const only = view[view.columns];
  matrix.runs = RUNS.filter((run) => !view.run || view.run === `${run.index + 1}`);
  matrix.columns = (view.columns === "dtype" ? DATA.dtypes : DATA.checks).filter((name) => name && (!only || name === only));
  matrix.rows = OPS.map((op) => rowOf(op, view)).filter(Boolean).sort((a, b) => a.urgency - b.urgency);
  byId("matrix").replaceChildren(drawHead(), element("tbody", {}));
  drawMore();
  byId("matrix").querySelector("tbody td")?.setAttribute("tabindex", 0);
}

function focusCell(cell) {
  byId("matrix").querySelector('td[tabindex="0"]')?.setAttribute("tabindex", -1);
  cell.setAttribute("tabindex", 0);
  cell.focus();
}

// The part of a view that names a cell.
function placeOf(cell) {
  const { runs, columns, rows } = matrix;
  return {
    op: rows[cell.parentNode.sectionRowIndex].op,
    column: columns[Math.floor((cell.cellIndex - 1) / runs.length)],
    on: `${runs[(cell.cellIndex - 1) % runs.length].index + 1}`,
  };
}

// Returns whether the key is one that moves.
function moveFrom(cell, key) {
  const far = matrix.columns.length * matrix.runs.length;
  const step = {
    ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
    PageUp: [-15, 0], PageDown: [15, 0], Home: [0, -far], End: [0, far],
  }[key];
  if (!step) return false;
  const body = byId("matrix").tBodies[0];
  const row = within(cell.parentNode.sectionRowIndex + step[0], 0, matrix.rows.length - 1);
  if (row >= body.rows.length) drawMore();
  focusCell(body.rows[row].cells[within(cell.cellIndex + step[1], 1, far)]);
  return true;
}

