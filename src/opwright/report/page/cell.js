// The panel of one cell.

const FAILURES_AT_ONCE = 20;
const block = (lines) => lines.length > 0 && element("pre", { tabindex: 0 }, lines.join("\n"));

// A group has one script, which may come from a case of another cell.
function smallest(group, example) {
  const whose = group.case === example.case ? "the case above" : `another case, in ${group.dtype}`;
  const title = group.reduced ? `The smallest input, reduced from ${whose}` : `What the failures share, with ${whose}`;
  return [
    element("h4", {}, title),
    group.case !== example.case && element("p", {}, element("code", {}, group.case)),
    group.nodes.length > 0 && programGraph(group.nodes),
    group.layers.length > 0 && layerErrors(group.layers),
    block(group.lines),
    group.script && copyable(group.script, "the script", group.file),
  ];
}

function failure(entries, search) {
  const matching = entries.filter((entry) => search && mentions(entry, search));
  const preferred = matching.length ? matching : entries;
  const { note, check, group, example, dtype } = preferred.find((entry) => entry.example.map) ?? preferred[0];
  const dtypes = [...new Set(entries.map((entry) => entry.dtype))].join(", ");
  const link = /^https?:\/\//i.test(group.issue)
    ? element("a", { href: group.issue, rel: "noopener noreferrer", target: "_blank" }, group.issue) : group.issue;
  const others = example.cases.filter((id) => id !== example.case);
  return element("article", {},
    element("h3", {}, mark(note.look), `${note.status} in ${check}: ${group.headline}`),
    element("small", {}, `${number(countOf(entries))} here (${dtypes}), and ${number(group.count)} of `
      + `${number(group.tried)} cases of this check in all`),
    note.reason && element("p", {}, element("b", {}, "Known: "), `${note.reason} `, link),
    element("section", { class: "case" },
      element("h4", {}, `A case of this cell${dtype && `, in ${dtype}`}`),
      element("p", {}, element("code", {}, example.case)),
      block([...example.lines, `message   ${example.message}`]),
      example.map && errorMap(example.map),
      copyable(example.rerun, "the rerun"),
      others.length > 0 && element("details", {}, element("summary", {}, "Other failing cases"), block(others))),
    element("section", { class: "smallest" }, smallest(group, example)));
}

function drawFailures(groups, search) {
  byId("cell-body").append(...groups.slice(0, FAILURES_AT_ONCE).map((group) => failure(group, search)));
  if (groups.length <= FAILURES_AT_ONCE) return;
  byId("cell-body").append(button(`Show more of the other ${groups.length - FAILURES_AT_ONCE}`, (more) => {
    drawFailures(groups.slice(FAILURES_AT_ONCE), search);
    more.nextElementSibling.querySelector("pre").focus();
    more.remove();
  }));
}

function outcomeLine(alike, view) {
  const { look, cause, reason } = alike[0].note;
  const where = [...new Set(alike.map((entry) => entry[view.columns === "dtype" ? "check" : "dtype"]))].join(", ");
  const percent = Math.max(...alike.map((entry) => entry.percent));
  const why = [cause, reason, percent > 0 && `the nearest used ${percent}% of its bound`].filter(Boolean);
  const text = `${number(countOf(alike))} ${wordFor(look)}${where && ` (${where})`}`;
  return element("div", {}, mark(look), [text, ...why].join(": "));
}

function drawCell(run, view) {
  const { op, column, columns: axis } = view;
  const all = entriesOf(run, op, view);
  // A check that the backend cannot do is skipped for every dtype at once.
  const entries = all.filter((entry) => [column, ""].includes(entry[axis])).sort((a, b) => a.note.rank - b.note.rank);
  const outcomes = grouped(entries.filter((entry) => !entry.group), (entry) => entry.note);
  const isUnproven = lookOf(all.filter((entry) => entry[axis] === column), view) === "unproven";
  byId("cell-title").textContent = `${op}, ${column}, on ${run.label}`;
  byId("cell-body").replaceChildren(element("div", {},
    !entries.length && "Nothing was run here.",
    isUnproven && element("div", {}, mark("unproven"), "unproven: nothing here shows that it is right"),
    [...outcomes.values()].map((alike) => outcomeLine(alike, view))));
  const failures = grouped(entries.filter((entry) => entry.group), (entry) => entry.group);
  drawFailures([...failures.values()], view.search.trim().toLowerCase());
  byId("cell").scrollTop = 0;
}

