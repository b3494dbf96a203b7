// A bar for each job. Jobs of one queue that never overlap share a lane, so a long run still fits.

const [GROUP_TITLE, TALLEST_LANE, LANES_HEIGHT] = [22, 18, 460];
const RUNNING = data.phases.indexOf("running");

for (const job of data.jobs) job.until = job.end?.[0] ?? RUN;
const spanEnd = (job, index) => job.spans[index + 1]?.[0] ?? job.until;

// `jobs` are in order of arrival. Each takes the first lane that is free, found in a tree of the lanes' ends.
function pack(jobs) {
  const size = 2 ** Math.ceil(Math.log2(jobs.length));
  const [ends, lanes] = [new Float64Array(2 * size).fill(-1), []];
  for (const job of jobs) {
    let node = 1;
    while (node < size) node = 2 * node + (ends[2 * node] < job.arrived ? 0 : 1);
    (lanes[node - size] ??= []).push(job);
    for (ends[node] = job.until; (node >>= 1); ) ends[node] = Math.min(ends[2 * node], ends[2 * node + 1]);
  }
  return lanes;
}

class Lanes extends Chart {
  jobs = data.jobs;

  layOut() {
    const queues = new Map();
    for (const job of this.jobs) {
      if (job.until < view.from || job.arrived > view.to) continue;
      if (!queues.has(job.queue)) queues.set(job.queue, []);
      queues.get(job.queue).push(job);
    }
    this.groups = [...queues].map(([queue, jobs]) => ({ name: queueName(data.texts[queue]), lanes: pack(jobs) }));
    this.groups.sort((one, other) => (one.name < other.name ? -1 : 1));
    const lanes = this.groups.reduce((sum, group) => sum + group.lanes.length, 0);
    const fitting = Math.min(TALLEST_LANE, LANES_HEIGHT / lanes);
    this.pitch = fitting >= 1 ? Math.floor(fitting) : fitting;
    let y = 0;
    for (const group of this.groups) {
      group.top = y + GROUP_TITLE;
      y = Math.ceil(group.top + group.lanes.length * this.pitch + 4);
    }
    return Math.min(Math.max(y, 40), 16000 / devicePixelRatio);
  }

  // The left edge and the width of a stretch of time, cut to what is shown.
  extent(from, to) {
    const left = this.xOf(Math.max(from, view.from));
    return [left, this.xOf(Math.min(to, view.to)) - left];
  }

  paint(pen) {
    const [fills, ink] = [data.phases.map(colour), colour("ink")];
    const thickness = this.pitch >= 4 ? this.pitch - 1 : this.pitch;
    pen.textAlign = "left";
    pen.fillStyle = colour("quiet");
    if (!this.groups.length) pen.fillText("No job is in view.", LEFT + 6, 24);
    for (const { name, lanes, top } of this.groups) {
      pen.fillStyle = ink;
      pen.font = `600 ${FONT}`;
      pen.fillText(name, LEFT + 4, top - 7);
      pen.font = FONT;
      lanes.forEach((lane, index) => {
        const y = top + index * this.pitch;
        for (const job of lane) this.paintJob(pen, job, y, thickness, fills, ink);
      });
    }
  }

  paintJob(pen, job, y, thickness, fills, ink) {
    job.spans.forEach(([from, phase], index) => {
      const [x, width] = this.extent(from, spanEnd(job, index));
      if (width < 0) return;
      pen.fillStyle = fills[phase];
      // A gap tells it from the next job in its lane.
      const drawn = index === job.spans.length - 1 && width > 3 ? width - 1 : width;
      pen.fillRect(x, y, phase === RUNNING || job.spans.length === 1 ? Math.max(drawn, 0.5) : drawn, thickness);
      const name = thickness >= 12 && width > 40 && phase === RUNNING && job.title.slice(job.title.indexOf("/") + 1);
      pen.fillStyle = "#fff";
      if (name && pen.measureText(name).width + 10 < width) pen.fillText(name, x + 5, y + thickness / 2 + 4);
    });
    pen.fillStyle = ink;
    for (const [time] of job.evictions ?? []) {
      if (time >= view.from && time <= view.to) pen.fillRect(this.xOf(time) - 0.75, y, 1.5, thickness);
    }
  }

  describe(x, y) {
    const group = this.groups.findLast(({ top }) => top <= y);
    const index = group && Math.floor((y - group.top) / this.pitch);
    const [lane, time] = [group?.lanes[index] ?? [], this.timeAt(x)];
    const next = leading(lane, (job) => job.arrived <= time);
    const isNear = (job) => job && x >= this.xOf(job.arrived) - 2 && x <= this.xOf(job.until) + 2;
    const job = [lane[next - 1], lane[next]].find(isNear);
    if (!job) return null;
    const [left, width] = this.extent(job.arrived, job.until);
    this.pen.strokeStyle = colour("ink");
    this.pen.strokeRect(left - 0.5, group.top + index * this.pitch - 0.5, width + 1, Math.max(this.pitch, 2));
    return describeJob(job, time, this.timeAt(x + 2) - time);
  }
}

// An eviction up to `slack` after the time counts as pointed at.
function describeJob(job, time, slack) {
  const text = (index) => data.texts[index];
  const quiet = (line) => element("p", "quiet", line);
  const lines = [element("h3", "", job.title)];
  const index = Math.max(leading(job.spans, ([from]) => from <= time) - 1, 0);
  if (job.spans.length) {
    const [[from, phase, reason], until] = [job.spans[index], spanEnd(job, index)];
    const name = data.phases[phase];
    lines.push(element("p", "", swatch(colour(name)), `${name} for ${lengthOf(until - from)}, from ${timeOf(from)}`));
    lines.push(element("p", "reason", text(reason)));
  }
  const eviction = job.evictions?.findLast(([at]) => at <= time + slack);
  if (eviction) lines.push(element("p", "reason", `At ${timeOf(eviction[0])}: ${text(eviction[1])}`));
  lines.push(quiet([text(job.size), text(job.priority) && `priority ${text(job.priority)}`].filter(Boolean).join("; ")));
  const ending = job.end ? `${job.end[1]} at ${timeOf(job.end[0])}` : "unfinished";
  lines.push(quiet(`arrived at ${timeOf(job.arrived)}, waited ${lengthOf(job.wait)} in all, ${ending}`));
  return lines.concat((job.annotations ?? []).map(([key, value]) => quiet(`${text(key)}: ${text(value)}`)));
}

// How many of the jobs are in a phase, over time.
function countIn(jobs, wanted) {
  const turns = [];
  for (const job of jobs) {
    job.spans.forEach(([from, phase], index) => {
      if (phase === wanted) turns.push([from, 1], [spanEnd(job, index), -1]);
    });
  }
  let count = 0;
  return new Steps(turns.sort((one, other) => one[0] - other[0]).map(([time, turn]) => [time, (count += turn)]));
}

