// Where a result is wrong, the error by layer, and the program that a failure was reduced to.

function errorMap({ shape: extents, rows: digits, worst }) {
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

function layerErrors(layers) {
  const [left, top, plot, step] = [48, 8, 160, Math.max(3, Math.min(24, 640 / layers.length))];
  const [least, most] = [-10, 1];
  const y = (value) => top + plot * (most - Math.min(most, Math.max(least, Math.log10(value)))) / (most - least);
  const x = (index) => left + step * (index + 0.5);
  const [width, height] = [left + step * layers.length + 8, top + plot + 10];
  const ticks = [0, -3, -6, -9].map((power) => shape("g", { class: "node" },
    shape("text", { x: 2, y: y(10 ** power) + 4, class: "type" }, `1e${power}`)));
  const bounds = shape("path", {
    class: "edge", d: layers.map(([, , bound], index) => `${index ? "L" : "M"}${x(index)} ${y(bound)}`).join(" "),
  });
  const dots = layers.map(([name, error, bound], index) => shape("circle",
    { class: error > bound ? "wrong" : "within", cx: x(index), cy: y(error), r: error > bound ? 5 : 2.5 },
    shape("title", {}, `${name}: error ${error}, bound ${bound}`)));
  const caption = "The relative error of each layer in order, when it is fed the reference's values. "
    + "The line is its bound, and a large dot is past that.";
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption };
  return element("figure", {}, shape("svg", attributes, ticks, bounds, dots), element("figcaption", {}, caption));
}

function programGraph(nodes) {
  const [rowHeight, boxHeight, gap, letter] = [62, 38, 16, 7.6];
  const boxes = [];
  const ends = [];
  for (const [name, result, feeds] of nodes) {
    const row = Math.max(-1, ...feeds.map((feed) => boxes[feed].row)) + 1;
    const width = Math.max(name.length, result.length) * letter + 16;
    // A box starts under the first one that feeds it, if there is room.
    const x = Math.max(ends[row] ?? 2, boxes[feeds[0]]?.x ?? 0);
    ends[row] = x + width + gap;
    boxes.push({ name, result, feeds, row, width, x, y: 2 + row * rowHeight });
  }
  const width = Math.max(...ends) + 40;
  const edges = boxes.flatMap((to) => to.feeds.map((feed) => {
    const from = boxes[feed];
    const [x1, y1, x2] = [from.x + from.width / 2, from.y + boxHeight, to.x + to.width / 2];
    // An edge that passes a row goes round its boxes.
    const bend = to.row - from.row > 1 ? `C${width + 30} ${y1} ${width + 30} ${to.y - 12} ${x2 + 12}` : `L${x2}`;
    return shape("path", { class: "edge", d: `M${x1} ${y1} ${bend} ${to.y}` });
  }));
  const drawn = boxes.map(({ name, result, x, y, width: own }) => shape("g", { class: "node" },
    shape("rect", { x, y, width: own, height: boxHeight, rx: 4 }),
    shape("text", { x: x + 8, y: y + 16 }, name), shape("text", { x: x + 8, y: y + 31, class: "type" }, result)));
  const height = (ends.length - 1) * rowHeight + boxHeight + 4;
  const caption = "The reduced program. Values flow downwards, and each box has the type of its result.";
  const attributes = { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption };
  return element("figure", {}, shape("svg", attributes, edges, drawn), element("figcaption", {}, caption));
}

