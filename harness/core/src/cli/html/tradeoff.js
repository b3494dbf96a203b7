// Each set-up as a point: what it costs against what it gives.

const [LEFT, RIGHT, TOP, BOTTOM, HEIGHT] = [64, 36, 14, 42, 380];
const TIME_STEPS = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
const SPELLINGS = { seconds: (value) => lengthOf(value), share: percent, number };
const STANDINGS = { misses: "misses", holds: "held", confirmed: "confirmed", base: "the base", side: "another side" };

function drawn(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Round ticks that span the values, and where each value lies between two pixels. No figure is negative.
function scale(values, unit, count, [from, to]) {
  const [least, most] = [Math.max(values.reduce((a, b) => Math.min(a, b)), 0), values.reduce((a, b) => Math.max(a, b))];
  const rough = (most - least || most || 1) / count;
  const base = unit === "seconds" && rough > 12 * HOUR ? DAY : 1;
  const decimal = [1, 2, 5, 10].map((factor) => factor * base * 10 ** Math.floor(Math.log10(rough / base)));
  const step = (unit === "seconds" && base === 1 ? TIME_STEPS : decimal).find((step) => step >= rough) ?? rough;
  const [first, last] = [Math.max(Math.ceil(least / step) - 1, 0), Math.floor(most / step) + 1];
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
  return { ticks, at: (value) => from + ((Math.max(value, 0) / step - first) / (last - first)) * (to - from) };
}

// Those that no other beats on both counts, from the cheapest up.
function frontier(points, sign) {
  let best = Infinity;
  const byCost = [...points].sort((one, other) => one.x.mean - other.x.mean || sign * (one.y.mean - other.y.mean));
  return byCost.filter(({ y }) => sign * y.mean < best && ((best = sign * y.mean), true));
}

function spelt(axis, { mean, interval }) {
  const spell = (value) => SPELLINGS[axis.unit](Math.max(value, 0));
  const range = interval && interval[0] < interval[1] ? ` (${interval.map(spell).join(" to ")})` : "";
  return `${axis.title}: ${spell(mean)}${range}`;
}

function showTip(mark, point, axis) {
  const [tip, box] = [byId("tip"), mark.getBoundingClientRect()];
  const lines = [...point.lines, spelt(data.x, point.x), spelt(axis, point.y)].map((line) => element("p", "", line));
  tip.replaceChildren(element("h3", "", point.label || STANDINGS[point.standing]), ...lines);
  tip.hidden = false;
  tip.style.left = tip.style.top = 0;
  tip.style.left = `${Math.max(Math.min(box.right + 8, innerWidth - tip.offsetWidth - 24), 4)}px`;
  tip.style.top = `${Math.max(Math.min(box.bottom + 8, innerHeight - tip.offsetHeight - 4), 4)}px`;
}

function drawTradeoff(plot, index) {
  const axis = data.ys[index];
  const points = data.points.map((point) => ({ ...point, y: point.ys[index] })).filter(({ x, y }) => x && y);
  plot.replaceChildren();
  plot.style.height = points.length ? `${HEIGHT}px` : 0;
  if (!points.length) return points;
  // The intervals of every set-up of a search would hide the points.
  const ends = (point, estimate) => (point.label && estimate.interval) || [estimate.mean, estimate.mean];
  const [bounds, right, bottom] = [axis.bounds.filter((bound) => bound !== null), plot.clientWidth - RIGHT, HEIGHT - BOTTOM];
  const xs = scale(points.flatMap((point) => ends(point, point.x)), data.x.unit, Math.max(right / 160, 2), [LEFT, right]);
  const ys = scale([0, ...bounds, ...points.flatMap((point) => ends(point, point.y))], axis.unit, 8, [bottom, TOP]);
  const line = (kind, x1, y1, x2, y2) => drawn("line", { class: kind, x1, y1, x2, y2 });
  const text = (kind, x, y, words) => drawn("text", { class: kind, x, y }, words);
  for (const tick of xs.ticks) {
    plot.append(line("grid", xs.at(tick), TOP, xs.at(tick), bottom), text("below", xs.at(tick), bottom + 16, SPELLINGS[data.x.unit](tick)));
  }
  for (const tick of ys.ticks) {
    plot.append(line("grid", LEFT, ys.at(tick), right, ys.at(tick)), text("beside", LEFT - 8, ys.at(tick) + 4, SPELLINGS[axis.unit](tick)));
  }
  plot.append(text("below", (LEFT + right) / 2, HEIGHT - 6, data.x.title));
  for (const bound of bounds) {
    const words = `${bound === axis.bounds[1] ? "at most" : "at least"} ${SPELLINGS[axis.unit](bound)}`;
    plot.append(line("bound", LEFT, ys.at(bound), right, ys.at(bound)), text("bound", LEFT + 6, ys.at(bound) - 5, words));
  }
  const best = frontier(points, axis.bounds[0] !== null && axis.bounds[1] === null ? -1 : 1);
  plot.append(drawn("polyline", { class: "frontier", points: best.map(({ x, y }) => `${xs.at(x.mean)},${ys.at(y.mean)}`).join(" ") }));
  const labels = [];
  for (const point of points) {
    const [cx, cy, across, upright] = [xs.at(point.x.mean), ys.at(point.y.mean), ends(point, point.x).map(xs.at), ends(point, point.y).map(ys.at)];
    const mark = drawn("circle", { cx, cy, r: point.label ? 6 : 4, ...(point.label && { tabindex: 0 }) });
    mark.onpointerenter = mark.onfocus = () => showTip(mark, point, axis);
    mark.onpointerleave = mark.onblur = () => (byId("tip").hidden = true);
    plot.append(drawn("g", { class: point.standing }, line("", across[0], cy, across[1], cy), line("", cx, upright[0], cx, upright[1]), mark));
    if (!point.label) continue;
    const near = labels.find((label) => Math.abs(label.cx - cx) < 16 && Math.abs(label.cy - cy) < 12);
    if (near) near.words.push(point.label);
    else labels.push({ cx, cy, words: [point.label] });
  }
  for (const { cx, cy, words } of labels) plot.append(text("label", cx + 8, cy - 8, words.join(", ")));
  return points;
}
