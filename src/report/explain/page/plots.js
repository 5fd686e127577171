/** Axes in an SVG element, at the size that it has on the screen. */
class Plot {
  /** @param {string} id @param {number} xEnd @param {number} yEnd */
  constructor(id, xEnd, yEnd) {
    this.svg = byId(id);
    this.svg.replaceChildren();
    const { width, height } = this.svg.getBoundingClientRect();
    Object.assign(this, { left: 40, right: width - 10, top: 14, bottom: height - 32 });
    this.x = (value) => this.left + ((this.right - this.left) * value) / xEnd;
    this.y = (value) => this.bottom - ((this.bottom - this.top) * value) / yEnd;
  }

  /** @param {string} tag @param {object} attributes @param {string} text @returns {SVGElement} */
  add(tag, attributes, text = "") {
    const made = document.createElementNS(this.svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
    return this.svg.appendChild(made);
  }

  /** @param {number[]} xTicks @param {number[]} yTicks @param {string} xName @param {string} yName */
  axes(xTicks, yTicks, xName, yName) {
    for (const tick of yTicks) {
      this.rule(tick, "grid");
      this.add("text", { x: this.left - 5, y: this.y(tick) + 4, "text-anchor": "end" }, tick);
    }
    const centred = { "text-anchor": "middle" };
    for (const tick of xTicks) this.add("text", { x: this.x(tick), y: this.bottom + 14, ...centred }, tick);
    this.add("text", { x: (this.left + this.right) / 2, y: this.bottom + 29, ...centred }, xName);
    this.add("text", { transform: `translate(9 ${(this.top + this.bottom) / 2}) rotate(-90)`, ...centred }, yName);
  }

  /** @param {number} value @param {string} kind */
  rule(value, kind) {
    this.add("line", { class: kind, x1: this.left, x2: this.right, y1: this.y(value), y2: this.y(value) });
  }

  /** A staircase from zero, given where each step ends and its height. @param {[number, number][]} steps */
  stairs(steps) {
    const path = steps.map(([end, height]) => `V${this.y(height)}H${this.x(end)}`).join("");
    this.add("path", { class: "area", d: `M${this.left} ${this.bottom}${path}V${this.bottom}` });
    this.add("path", { class: "curve", d: `M${this.left} ${this.y(steps[0][1])}${path}` });
  }

  /** @param {number} x @param {number} y @param {string} text */
  point(x, y, text) {
    const side = this.x(x) > (this.left + this.right) / 2 ? -1 : 1;
    this.add("circle", { class: "dot", cx: this.x(x), cy: this.y(y), r: 4 });
    const anchor = side < 0 ? "end" : "start";
    this.add("text", { class: "label", x: this.x(x) + 7 * side, y: this.y(y) - 5, "text-anchor": anchor }, text);
  }
}

/** At most about `count` round numbers from zero. @type {(end: number, count: number) => number[]} */
function ticks(end, count) {
  const decade = 10 ** Math.floor(Math.log10(Math.max(1, end / count)));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size * count >= end);
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
}

/** @param {object} pressure @param {number} line the chosen PTX line @param {(line: number) => void} choose */
function plotPressure({ curve, peak, room, place }, line, choose) {
  if (curve.length === 0) return;
  const showsRoom = room <= 1.5 * peak;
  const top = 1.1 * Math.max(peak, showsRoom ? room : 4);
  const plot = new Plot("pressure", curve.length, top);
  // A column of pixels shows the highest of its instructions.
  const grain = Math.ceil(curve.length / Math.max(1, plot.right - plot.left));
  const [steps, bands] = [[], []];
  for (let start = 0; start < curve.length; start += grain) {
    const part = curve.slice(start, start + grain);
    const [end, depth] = [start + part.length, part[0][2]];
    steps.push([end, part.reduce((most, point) => Math.max(most, point[0]), 0)]);
    if (bands.at(-1)?.depth === depth) bands.at(-1).end = end;
    else bands.push({ start, end, depth });
  }
  for (const { start, end, depth } of bands) {
    const shape = { x: plot.x(start), width: plot.x(end) - plot.x(start), y: plot.top, height: plot.bottom - plot.top };
    for (let level = 0; level < Math.min(depth, 4); level++) plot.add("rect", { class: "loop", ...shape });
  }
  plot.axes(ticks(curve.length, (plot.right - plot.left) / 90), ticks(top, 5), "instructions, in order", "live registers");
  plot.stairs(steps);
  if (showsRoom) {
    plot.rule(room, "limit");
    plot.add("text", { class: "limit", x: plot.right, y: plot.y(room) - 4, "text-anchor": "end" }, `room for ${room}`);
  }
  const chosen = curve.findIndex((point) => line && point[1] === line);
  const x = plot.x(chosen + 0.5);
  if (chosen >= 0) plot.add("line", { class: "cursor", x1: x, x2: x, y1: plot.top, y2: plot.bottom });
  const atPeak = curve.findIndex((point) => point[0] === peak && point[1] === place?.ptx_line);
  plot.point((atPeak < 0 ? curve.findIndex((point) => point[0] === peak) : atPeak) + 0.5, peak, `peak ${peak}`);
  plot.svg.onclick = (event) => {
    const share = (event.clientX - plot.svg.getBoundingClientRect().left - plot.left) / (plot.right - plot.left);
    const found = curve.slice(Math.max(0, Math.floor(share * curve.length))).find((point) => point[1]);
    if (found) choose(found[1]);
  };
}

/** @param {object} kernel */
function plotOccupancy({ registers, occupancy: { warps, max_warps: most, warps_by_registers: steps } }) {
  const plot = new Plot("occupancy", steps.at(-1)[0] + 1, most);
  plot.axes([0, 32, 64, 128, 192, 255], [0, 1, 2, 3, 4].map((part) => (part * most) / 4), "registers of a thread", "resident warps");
  plot.stairs(steps);
  plot.point(registers, warps, `${registers} registers, ${warps} warps`);
}

