// The two drawings. Text only ever enters the page as a text node, so a name can't become markup.

const NODE_HEIGHT = 32;
const LEVEL_HEIGHT = 88;
const LETTER_WIDTH = 7.6;
const LONGEST_NAME = 16;
const MARGIN = { left: 54, top: 8, bottom: 22 };

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function duration(seconds) {
  const [value, unit] = seconds < 1 ? [seconds * 1000, "ms"] : [seconds, "s"];
  return `${Number(value.toPrecision(2))} ${unit}`;
}

// Leaves take the columns in turn, and a parent stands above the middle of its children.
function layOut(root, edges) {
  const places = new Map();
  let columns = 0;

  function place(name, level) {
    const children = edges.filter(([parent]) => parent === name).map(([, child]) => place(child, level + 1));
    const column = children.length ? (children[0] + children.at(-1)) / 2 : columns++;
    places.set(name, { column, level });
    return column;
  }

  if (root !== null) place(root, 0);
  return { places, columns };
}

function node(name, tone, x, y, width) {
  const shown = name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME - 1)}…` : name;
  const box = { x: x - width / 2, y: y - NODE_HEIGHT / 2, width, height: NODE_HEIGHT, rx: NODE_HEIGHT / 2 };
  return shape("g", { class: `node ${tone}` }, shape("title", {}, name), shape("rect", box), shape("text", { x, y }, shown));
}

function link(from, to, seconds) {
  const [top, bottom] = [from.y + NODE_HEIGHT / 2, to.y - NODE_HEIGHT / 2];
  const bend = top + 0.3 * (bottom - top);
  const path = `M${from.x} ${top} C${from.x} ${bend} ${to.x} ${top} ${to.x} ${bottom - 18} V${bottom}`;
  const label = shape("text", { class: "round-trip", x: to.x, y: bottom - 15 }, seconds == null ? "" : duration(seconds));
  return [shape("path", { class: "link", d: path }), label];
}

// Those who are missing stand in rows below the tree. `toneOf` gives each name's class.
export function drawTree(svg, swarm, toneOf) {
  const { places, columns } = layOut(swarm.root, swarm.tree);
  const missing = Object.keys(swarm.missing);
  const longest = Math.min(LONGEST_NAME, Math.max(...[...places.keys(), ...missing].map((name) => name.length)));
  const nodeWidth = Math.max(52, longest * LETTER_WIDTH + 20);
  const width = Math.max(svg.parentElement.clientWidth, columns * (nodeWidth + 8));
  const step = Math.min(nodeWidth + 90, width / Math.max(columns, 1));

  const points = new Map();
  for (const [name, { column, level }] of places) {
    points.set(name, { x: width / 2 + (column - (columns - 1) / 2) * step, y: NODE_HEIGHT / 2 + 2 + level * LEVEL_HEIGHT });
  }
  const firstRow = places.size ? Math.max(...[...points.values()].map(({ y }) => y)) + 62 : NODE_HEIGHT / 2 + 2;
  const perRow = Math.max(1, Math.floor(width / (nodeWidth + 12)));
  missing.forEach((name, index) => {
    const row = Math.floor(index / perRow);
    const inRow = Math.min(perRow, missing.length - row * perRow);
    points.set(name, { x: width / 2 + ((index % perRow) - (inRow - 1) / 2) * (nodeWidth + 12), y: firstRow + row * 44 });
  });

  const roundTrip = (a, b) => swarm.round_trips.find(([one, other]) => (one === a && other === b) || (one === b && other === a))?.[2];
  svg.setAttribute("width", width);
  svg.setAttribute("height", Math.max(...[...points.values()].map(({ y }) => y)) + NODE_HEIGHT / 2 + 2);
  svg.replaceChildren(
    ...swarm.tree.flatMap(([parent, child]) => link(points.get(parent), points.get(child), roundTrip(parent, child))),
    ...[...points].map(([name, { x, y }]) => node(name, toneOf(name), x, y, nodeWidth)),
  );
}

// The top of the axis: a round number whose half is round too.
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 10].find((factor) => factor * power >= value);
}

// A bar for each second, with a mark under it if a request failed.
export function drawLatency(svg, { span, seconds }) {
  const { width, height } = svg.getBoundingClientRect();
  const floor = height - MARGIN.bottom;
  const most = roundedUp(Math.max(0.001, ...seconds.map(({ p95 }) => p95 ?? 0)));
  const step = (width - MARGIN.left) / span;
  const heightOf = (latency) => (latency / most) * (floor - MARGIN.top);

  const parts = [0, most / 2, most].flatMap((latency) => {
    const y = floor - heightOf(latency);
    return [
      shape("line", { class: "grid", x1: MARGIN.left, x2: width, y1: y, y2: y }),
      shape("text", { class: "tick", x: MARGIN.left - 8, y }, duration(latency)),
    ];
  });
  for (const second of seconds) {
    const bar = (kind, y, size) => shape("rect", { class: kind, x: width - (second.ago + 1) * step, y, width: 0.8 * step, height: size });
    for (const kind of second.answered ? ["p95", "median"] : []) {
      parts.push(bar(kind, floor - heightOf(second[kind]), heightOf(second[kind])));
    }
    if (second.failed) parts.push(bar("failed", floor + 2, 5));
  }

  const middle = (MARGIN.left + width) / 2;
  parts.push(shape("text", { x: middle, y: height - 7 }, `${span / 2} s ago`), shape("text", { class: "tick", x: width, y: height - 7 }, "now"));
  if (!seconds.length) parts.push(shape("text", { x: middle, y: floor * 0.3 }, "No requests"));
  svg.replaceChildren(...parts);
}
