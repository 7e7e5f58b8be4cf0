"use strict";
// The results, and what a cell makes of them.

const DATA = JSON.parse(document.getElementById("data").textContent);
// Worst first, each with a mark so that colour is not needed. The names are those that the command prints.
const LOOKS = new Map([
  ["crash", "C"], ["fail", "✗"], ["error", "E"], ["timeout", "T"], ["flaky", "~"], ["fallback", "F"], ["known", "K"],
  ["unsupported", "U"], ["unproven", "!"], ["inconclusive", "?"], ["limit", "L"], ["pass", "✓"], ["empty", "∅"], ["skipped", "–"],
  ["none", "·"],
]);
const WORDS = new Map([["empty", "pass on empty inputs"], ["none", "never run"]]);
const ORDER = [...LOOKS.keys()];
const rankOf = (look) => ORDER.indexOf(look);
const wordFor = (look) => WORDS.get(look) ?? look;

const NOTES = DATA.notes.map(([look, status, cause, reason]) => (
  { look, status, cause, reason, rank: rankOf(look), text: `${cause} ${reason}`.toLowerCase() }));
const RUNS = DATA.runs.map((run, index) => ({ ...run, index, cells: new Map(run.cells) }));
const SHORT = new Map(DATA.short);
const OPS = [...new Set(RUNS.flatMap((run) => [...run.cells.keys()]))].sort();

// An operator's results in one run, counted by check, dtype and outcome.
function entriesOf(run, op, view) {
  const flat = run.cells.get(op) ?? [];
  const found = [];
  for (let i = 0; i < flat.length; i += 7) {
    const entry = {
      check: DATA.checks[flat[i]], dtype: DATA.dtypes[flat[i + 1]], note: NOTES[flat[i + 2]], count: flat[i + 3],
      group: run.groups[flat[i + 4]], example: run.examples[flat[i + 5]], percent: flat[i + 6],
    };
    if ((!view.check || entry.check === view.check) && (!view.dtype || entry.dtype === view.dtype)) found.push(entry);
  }
  return found;
}

// The worst of a cell's results. A dtype that only passes other checks, and never has its answer judged, is unproven.
function lookOf(entries, view) {
  const worst = ORDER[Math.min(rankOf("none"), ...entries.map((entry) => entry.note.rank))];
  if (worst !== "pass" || view.columns !== "dtype" || view.check) return worst;
  const plain = entries.filter((entry) => DATA.plain.includes(entry.check));
  const deciding = plain.length ? plain : entries.filter((entry) => DATA.judging.includes(entry.check));
  return deciding.some((entry) => entry.note.look === "pass") ? "pass" : "unproven";
}

function mentions(entry, search) {
  const { example, group } = entry;
  if (example) example.text ??= [example.message, ...example.cases, ...example.lines, ...group.lines].join("\n").toLowerCase();
  return entry.note.text.includes(search) || Boolean(example?.text.includes(search));
}

function grouped(entries, keyOf) {
  const groups = new Map();
  for (const entry of entries) {
    if (!groups.has(keyOf(entry))) groups.set(keyOf(entry), []);
    groups.get(keyOf(entry)).push(entry);
  }
  return groups;
}
const countOf = (entries) => entries.reduce((sum, entry) => sum + entry.count, 0);

