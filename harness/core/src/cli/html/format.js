// The data, and how its values are spelled.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const [MINUTE, HOUR, DAY] = [60, 3600, 86400];

// A string among the children becomes a text node, never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function swatch(fill) {
  const made = element("span", "swatch");
  made.style.background = fill;
  return made;
}

// At most so many units, from the largest down: 2d 4h.
function lengthOf(seconds, units = 2) {
  if (seconds < MINUTE) return `${+seconds.toFixed(seconds < 10 ? 2 : 0)}s`;
  const whole = Math.round(seconds);
  const parts = [[whole / DAY, "d"], [(whole % DAY) / HOUR, "h"], [(whole % HOUR) / MINUTE, "m"], [whole % MINUTE, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  const shown = parts.slice(first, first + units).filter(([count]) => count >= 1);
  return shown.map(([count, unit]) => Math.floor(count) + unit).join(" ");
}

const timeOf = (seconds) => lengthOf(seconds, 4);
const formats = [0, 1, 2].map((digits) => new Intl.NumberFormat("en-US", { maximumFractionDigits: digits }));
const number = (value) => formats[value >= 1000 ? 0 : value >= 100 ? 1 : 2].format(value);
const percent = (share) => (share === null ? "–" : `${(share * 100).toFixed(1)}%`);
const queueName = (queue) => queue || "in no queue";

// How many leading items meet a test that only leading ones do.
function leading(items, test) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

