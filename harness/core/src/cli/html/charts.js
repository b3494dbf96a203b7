// What all charts share: the time shown, the pointer, and values over time.

const [LEFT, RIGHT, AXIS] = [56, 14, 20];
const FONT = "11px system-ui, sans-serif";
const TICKS = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR]
  .concat([1, 2, 7, 14, 30, 90, 365, 3650].map((days) => days * DAY));
const RUN = Math.max(data.length, 1);
const view = { from: 0, to: RUN };
const charts = new Set();

function show(from, to) {
  const length = Math.min(Math.max(to - from, 1), RUN);
  view.from = Math.min(Math.max(from, 0), RUN - length);
  view.to = view.from + length;
  byId("shown").textContent = `${timeOf(view.from)} to ${timeOf(view.to)}`;
  byId("tip").hidden = true;
  for (const chart of charts) {
    if (chart.canvas.isConnected) chart.draw();
    else charts.delete(chart);
  }
}

// A subclass has `layOut`, which gives its height, `paint`, and `describe`, which gives the tip for a point.
class Chart {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    charts.add(this);
    canvas.onpointerdown = (event) => {
      this.grip = this.pointAt(event).x;
      canvas.setPointerCapture(event.pointerId);
      this.point(event);
    };
    canvas.onpointermove = (event) => this.point(event);
    canvas.onpointerup = (event) => {
      const ends = [this.grip ?? NaN, this.pointAt(event).x].sort((a, b) => a - b);
      this.grip = undefined;
      if (ends[1] - ends[0] > 4) show(...ends.map((x) => Math.min(Math.max(this.timeAt(x), view.from), view.to)));
    };
    canvas.onpointerleave = canvas.onpointercancel = () => {
      this.grip = undefined;
      byId("tip").hidden = true;
      this.restore();
    };
    canvas.ondblclick = () => show(0, RUN);
  }

  xOf(time) {
    return LEFT + ((time - view.from) / (view.to - view.from)) * this.width;
  }

  timeAt(x) {
    return view.from + ((x - LEFT) / this.width) * (view.to - view.from);
  }

  pointAt(event) {
    const box = this.canvas.getBoundingClientRect();
    return { x: event.clientX - box.left, y: event.clientY - box.top };
  }

  draw() {
    const { canvas, pen } = this;
    this.width = Math.max(canvas.clientWidth - LEFT - RIGHT, 1);
    this.height = this.layOut();
    canvas.style.height = `${this.height + AXIS}px`;
    canvas.width = Math.max(canvas.clientWidth, 1) * devicePixelRatio;
    canvas.height = (this.height + AXIS) * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = FONT;
    const tick = TICKS.find((step) => (step / (view.to - view.from)) * this.width >= 90) ?? RUN;
    const [rule, quiet] = [colour("rule"), colour("quiet")];
    pen.textAlign = "center";
    for (let time = Math.ceil(view.from / tick) * tick; time <= view.to; time += tick) {
      pen.fillStyle = rule;
      pen.fillRect(Math.round(this.xOf(time)), 0, 1, this.height + 4);
      pen.fillStyle = quiet;
      pen.fillText(timeOf(time), this.xOf(time), this.height + 16);
    }
    this.paint(pen);
    // Pointing draws over a copy, so it costs the same however many jobs there are.
    this.picture = Object.assign(document.createElement("canvas"), { width: canvas.width, height: canvas.height });
    this.picture.getContext("2d").drawImage(canvas, 0, 0);
  }

  restore() {
    const [width, height] = [this.picture.width / devicePixelRatio, this.picture.height / devicePixelRatio];
    this.pen.clearRect(0, 0, width, height);
    this.pen.drawImage(this.picture, 0, 0, width, height);
  }

  point(event) {
    const [{ x, y }, tip] = [this.pointAt(event), byId("tip")];
    this.restore();
    const isDragging = Math.abs(x - this.grip) > 4;
    if (isDragging) {
      this.pen.fillStyle = "#3478c933";
      this.pen.fillRect(this.grip, 0, x - this.grip, this.height);
    }
    const lines = !isDragging && x >= LEFT && x <= LEFT + this.width && this.describe(x, y);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines);
    tip.style.left = tip.style.top = 0;
    const beside = (at, size, room) => `${at + 16 + size < room ? at + 16 : Math.max(at - 16 - size, 4)}px`;
    [tip.style.left, tip.style.top] = [
      beside(event.clientX, tip.offsetWidth, innerWidth - 16),
      beside(event.clientY, tip.offsetHeight, innerHeight),
    ];
  }
}

// Steps of [time, value], with the area under them at hand.
class Steps {
  constructor(steps) {
    this.steps = [];
    let last = [0, 0, 0];
    for (const [time, value] of steps) this.steps.push((last = [time, value, last[2] + last[1] * (time - last[0])]));
  }

  stepAt(time) {
    return this.steps[leading(this.steps, ([from]) => from <= time) - 1] ?? [0, 0, 0];
  }

  at(time) {
    return this.stepAt(time)[1];
  }

  areaBy(time) {
    const [from, value, area] = this.stepAt(time);
    return area + value * (time - from);
  }

  mean(from, to) {
    return (this.areaBy(to) - this.areaBy(from)) / (to - from);
  }
}

// Layers of {name, fill, values} lie on each other, and one with `isLimit` is a dashed line. A pixel shows its mean.
class Stack extends Chart {
  constructor(parent, title, layers, height = 96) {
    super(element("canvas"));
    Object.assign(this, { layers, wantedHeight: height });
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", title);
    const entries = layers.map(({ name, fill }) => element("li", "", swatch(fill), name));
    const heading = element("div", "heading", element("h3", "", title), element("ul", "legend", ...entries));
    parent.append(element("div", "chart", heading, this.canvas));
  }

  layOut() {
    return this.wantedHeight;
  }

  paint(pen) {
    let floor = new Float64Array(this.width);
    const bands = this.layers.map((layer) => {
      const base = layer.isLimit ? new Float64Array(this.width) : floor;
      const top = base.map((below, x) => below + layer.values.mean(this.timeAt(LEFT + x), this.timeAt(LEFT + x + 1)));
      if (!layer.isLimit) floor = top;
      return { layer, top };
    });
    const most = Math.max(...bands.map(({ top }) => Math.max(...top)), 1e-9) * (1 - 1e-9);
    const power = 10 ** Math.floor(Math.log10(most));
    const ceiling = most < 1e-6 ? 1 : power * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * power >= most);
    const yOf = (value) => this.height - (value / ceiling) * (this.height - 8);
    pen.textAlign = "right";
    for (const value of [0, ceiling / 2, ceiling]) {
      pen.fillStyle = colour("rule");
      pen.fillRect(LEFT, Math.round(yOf(value)), this.width, 1);
      pen.fillStyle = colour("quiet");
      pen.fillText(number(value), LEFT - 8, yOf(value) + 4);
    }
    const limits = bands.filter(({ layer }) => layer.isLimit);
    for (const { layer, top } of bands.filter(({ layer }) => !layer.isLimit).reverse().concat(limits)) {
      pen.beginPath();
      top.forEach((value, x) => [0, 1].forEach((side) => pen.lineTo(LEFT + x + side, yOf(value))));
      pen.fillStyle = pen.strokeStyle = layer.fill;
      if (layer.isLimit) {
        pen.setLineDash([5, 3]);
        pen.stroke();
      } else {
        pen.lineTo(LEFT + this.width, this.height);
        pen.lineTo(LEFT, this.height);
        pen.fill();
      }
    }
  }

  describe(x) {
    const time = this.timeAt(x);
    this.pen.fillStyle = colour("ink");
    this.pen.fillRect(Math.round(x), 0, 1, this.height);
    const line = ({ name, fill, values }) => element("p", "", swatch(fill), `${name}: ${number(values.at(time))}`);
    return [element("h3", "", `at ${timeOf(time)}`), ...this.layers.map(line)];
  }
}

