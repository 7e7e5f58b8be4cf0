// Users' text is only ever set as a text node or an attribute's value.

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
const mark = (look) => element("span", { class: `mark ${look}`, "aria-hidden": true }, LOOKS.get(look));

function button(text, onClick) {
  const made = element("button", { type: "button", "aria-live": "polite" }, text);
  made.addEventListener("click", () => onClick(made));
  return made;
}

// A block of text that can be copied, and saved if it has a file name.
function copyable(text, what, file) {
  const block = element("pre", { tabindex: 0 }, text);
  const copy = button(`Copy ${what}`, async (pressed) => {
    try {
      await navigator.clipboard.writeText(text);
      pressed.textContent = "Copied";
    } catch {
      // A page that is not served securely has no clipboard.
      getSelection().selectAllChildren(block);
      pressed.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
    }
  });
  const save = file && button(`Download ${what}`, () => {
    const address = URL.createObjectURL(new Blob([text], { type: "text/x-python" }));
    element("a", { href: address, download: file }).click();
    setTimeout(() => URL.revokeObjectURL(address), 60_000);
  });
  return element("div", { class: "copyable" }, block, element("div", {}, copy, save));
}

// Sorts a table by one column. A cell's `data-key` stands in for its text, and numbers are compared as numbers.
function sortTable(table, column, descending) {
  const key = (row) => row.cells[column].dataset.key ?? row.cells[column].textContent;
  const rows = [...table.tBodies[0].rows].sort((a, b) => key(a).localeCompare(key(b), "en", { numeric: true }));
  table.tBodies[0].append(...(descending ? rows.reverse() : rows));
  for (const cell of table.tHead.rows[0].cells) {
    cell.setAttribute("aria-sort", cell.cellIndex !== column ? "none" : descending ? "descending" : "ascending");
  }
}

