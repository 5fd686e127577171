const { report, ptx, files, origins } = JSON.parse(byId("data").textContent);
const ptxLines = ptx.split(/\r?\n/);
const originOf = new Map(origins.map(([ptxLine, file, line]) => [ptxLine, { file, line }]));
const state = { kernel: null, codeOf: new Map(), file: 0, line: 0 };

const ROLES = {
  carried: "carried from trip to trip",
  invariant: "made before the loop and used in it",
  temporary: "made and used within a trip",
  passes_through: "only needed after the loop",
  outside_loops: "waiting to be used",
};
const LIMITS = { hardware: "the hardware", option: "-maxrregcount", directive: ".maxnreg", launch_bounds: "the launch bounds" };

/** @type {(path: string) => string} */
const baseName = (path) => path.split(/[\\/]/).pop();
/** @type {(address: number) => string} */
const hex = (address) => address.toString(16).padStart(4, "0");
/** @type {(place: ?object) => string} */
const placeText = (place) =>
  place ? `line ${place.ptx_line}${place.source ? ` (${baseName(place.source.file)}:${place.source.line})` : ""}` : "";
/** @type {(loop: ?object) => string} */
const loopText = (loop) => (loop ? `${loop.label}, lines ${loop.first_line}–${loop.last_line}` : "");
/** The PTX lines that come from a line of the open file. @type {(line: number) => number[]} */
const linesFrom = (line) => origins.filter((origin) => origin[1] === state.file && origin[2] === line).map((origin) => origin[0]);

const panes = {
  source: new Pane("source", (index) => {
    const lines = linesFrom(index + 1);
    choose(lines, { source: index, line: lines.find((line) => state.codeOf.has(line)) ?? lines[0] });
  }),
  ptx: new Pane("ptx", (index) => choose([index + 1])),
  sass: new Pane("sass", (index) => choose([state.kernel.code[index].ptx_line].filter(Boolean), { sass: index })),
};

/**
 * Marks PTX lines, and what they come from and have become, in every view.
 * @param {number[]} lines @param {{line?: number, source?: number, sass?: number}} focus what to keep in view
 */
function choose(lines, { line = lines[0], source, sass } = {}) {
  const origin = originOf.get(line);
  if (origin && origin.file !== state.file) showFile(origin.file);
  const code = lines.flatMap((one) => state.codeOf.get(one) ?? []).sort((left, right) => left - right);
  panes.source.mark([source ?? (origin && origin.line - 1)].filter((index) => index !== undefined));
  panes.ptx.mark(lines.map((one) => one - 1), line && line - 1);
  panes.sass.mark(sass === undefined ? code : [...code, sass], sass ?? code[0]);
  byId("selection").textContent = lines.length ? `${code.length} for the marked PTX` : "";
  state.line = line;
  drawPlots();
}

function drawPlots() {
  plotPressure(state.kernel.pressure, state.line, (line) => choose([line]));
  plotOccupancy(state.kernel);
}

/** @param {number} index */
function showFile(index) {
  state.file = byId("file").value = index;
  const own = origins.filter((origin) => origin[1] === index);
  const counts = new Map();
  for (const [ptxLine, , line] of own) counts.set(line, (counts.get(line) ?? 0) + (state.codeOf.get(ptxLine)?.length ?? 0));
  const text = files[index][1]?.split(/\r?\n/);
  const length = text?.length ?? Math.min(1e6, own.reduce((most, origin) => Math.max(most, origin[2]), 0));
  panes.source.fill(length, (row) => ({
    gutter: `${row + 1}`,
    count: `${counts.get(row + 1) || ""}`,
    text: text?.[row] ?? (counts.has(row + 1) ? "(file not found)" : ""),
    classes: counts.get(row + 1) ? "" : "idle",
  }));
}

/** @param {object} kernel */
function showCode({ code, regions }) {
  const loops = regions.filter((region) => region.depth > 0);
  panes.ptx.fill(ptxLines.length, (row) => {
    const isLooped = loops.some(({ loop }) => loop && loop.first_line <= row + 1 && row < loop.last_line);
    const classes = `${state.codeOf.has(row + 1) ? "" : "idle"} ${isLooped ? "looped" : ""}`;
    return { gutter: `${row + 1}`, text: ptxLines[row], classes };
  });
  panes.sass.fill(code.length, (row) => {
    const { address, text, control, is_spill: isSpill } = code[row];
    const isLooped = loops.some(({ start, end }) => start <= address && address <= end);
    const classes = `${isSpill ? "spill" : ""} ${isLooped ? "looped" : ""}`;
    return { gutter: hex(address), text: text.padEnd(46), remark: control, classes };
  });
}

/** @param {object} kernel */
function showSummary(kernel) {
  const { occupancy, register_limit: limit, regions, spills } = kernel;
  const deepest = regions.reduce((best, one) => (one.depth - best.depth || one.cycles - best.cycles) > 0 ? one : best, regions[0]);
  const tiles = [
    ["Registers", kernel.registers, `of the ${limit.count} allowed by ${LIMITS[limit.set_by]}`],
    ["Occupancy", `${Math.round((100 * occupancy.warps) / occupancy.max_warps)}%`, `${occupancy.blocks} × ${occupancy.block_size} threads, limited by ${occupancy.limiter}`],
    ["Spilled values", spills.length, `${kernel.spill_store_bytes} bytes of stores, ${kernel.spill_load_bytes} of loads`, spills.length > 0],
    ["Shared memory", `${occupancy.shared_bytes} B`, `and ${kernel.local_bytes} bytes of local variables`],
    deepest && [deepest.depth ? "Innermost loop" : "Whole kernel", `${Math.round(deepest.cycles)} cycles`, `estimated, limited by ${deepest.limiter ?? "latency"}`],
  ];
  const tile = ([name, figure, remark, isBad]) =>
    element("div", "card", element("span", "quiet", name), element("b", isBad ? "bad" : "", `${figure}`), element("span", "quiet", remark));
  byId("tiles").replaceChildren(...tiles.filter(Boolean).map(tile));
  const advice = ({ message, options }) => element("p", "", message, options.length ? element("code", "", options.join(" ")) : "");
  byId("advice").replaceChildren(element("h2", "", "Advice"), ...kernel.advice.map(advice));
  byId("advice").hidden = kernel.advice.length === 0;
  byId("block").textContent = `blocks of ${occupancy.block_size} threads${occupancy.is_assumed ? ", assumed" : ""}`;
}

/**
 * A table whose rows lead to the code. It is filled when it is first opened.
 * @param {string} title @param {object[]} items
 * @param {Object<string, (item: object) => string | number>} columns
 * @param {(item: object) => (number | undefined)[]} linesOf
 */
function table(title, items, columns, linesOf) {
  if (items.length === 0) return "";
  const cells = (tag, item, texts) =>
    Object.values(columns).map((cell, index) => element(tag, typeof cell(item) === "number" ? "number" : "", `${texts?.[index] ?? cell(item)}`));
  const row = (item) => {
    const [made, lines] = [element("tr", "", ...cells("td", item)), linesOf(item).filter(Boolean)];
    const follow = () => {
      choose(lines);
      byId("panes").scrollIntoView({ block: "nearest" });
    };
    const link = { className: "link", tabIndex: 0, onclick: follow, onkeydown: (event) => event.key === "Enter" && follow() };
    return lines.length ? Object.assign(made, link) : made;
  };
  const body = element("table", "", element("tr", "", ...cells("th", items[0], Object.keys(columns))));
  const details = element("details", "card", element("summary", "", `${title} (${items.length})`), element("div", "scroll", body));
  details.addEventListener("toggle", () => items.forEach((item) => body.append(row(item))), { once: true });
  return Object.assign(details, { open: items.length <= 300 });
}

/** @param {object} kernel */
function showTables(kernel) {
  const defined = (value) => [value.defined?.ptx_line];
  byId("tables").replaceChildren(
    table("Estimated cycles for one trip of one warp", kernel.regions, {
      region: (it) => (it.depth ? "  ".repeat(it.depth - 1) + (loopText(it.loop) || `loop at ${hex(it.start)}`) : "whole kernel, each loop once"),
      instructions: (it) => it.instructions,
      cycles: (it) => Math.round(it.cycles),
      alone: (it) => Math.round(it.cycles_alone),
      "limited by": (it) => it.limiter ?? "latency",
      "busy cycles": (it) => it.units.slice(0, 5).map(({ unit, cycles }) => `${unit} ${cycles}`).join(", "),
    }, (it) => [kernel.code[it.start / 16]?.ptx_line]),
    table("Spills", kernel.spills, {
      value: (it) => it.name,
      "defined at": (it) => placeText(it.defined),
      stores: (it) => it.stores,
      loads: (it) => it.loads,
      depth: (it) => it.loop_depth,
      loop: (it) => loopText(it.loop),
      cause: (it) => `${it.cause}: ${it.crowd} live at ${placeText(it.crowded_at)}`,
      "role there": (it) => ROLES[it.role],
    }, defined),
    table(`Live at the peak, ${placeText(kernel.pressure.place)}`, kernel.pressure.live, {
      value: (it) => it.name,
      registers: (it) => it.registers,
      "defined at": (it) => placeText(it.defined),
      role: (it) => ROLES[it.role],
    }, defined),
    table("Local variables", kernel.local_variables, { name: (it) => it.name, bytes: (it) => it.bytes }, () => []),
    table("Added waits and other notes", kernel.notes, { at: (it) => placeText(it.place), note: (it) => it.message }, (it) => [it.place?.ptx_line]),
    table("Fusions", kernel.fusions, {
      PTX: (it) => it.parts.join(" + "),
      SASS: (it) => it.into,
      lines: (it) => it.ptx_lines.join(", "),
      rounding: (it) => (it.changes_rounding ? "once instead of twice" : "unchanged"),
    }, (it) => it.ptx_lines.toReversed()),
  );
}

/** @param {object} kernel */
function showKernel(kernel) {
  Object.assign(state, { kernel, codeOf: new Map() });
  kernel.code.forEach(({ ptx_line: line }, index) => {
    if (!state.codeOf.has(line)) state.codeOf.set(line, []);
    state.codeOf.get(line).push(index);
  });
  showSummary(kernel);
  showCode(kernel);
  showTables(kernel);
  if (files.length) showFile(0);
  choose([kernel.pressure.place?.ptx_line].filter(Boolean));
}

/** @param {string} id @param {string[]} names @param {(index: number) => void} show */
function offer(id, names, show) {
  names.forEach((name, index) => byId(id).append(new Option(name, index)));
  byId(id).addEventListener("change", (event) => show(Number(event.target.value)));
}

byId("input").textContent = report.input;
document.title = `${baseName(report.input)}: warpsmith report`;
byId("about").textContent = `${report.architecture}, ${report.assembler}${files.length ? "" : "; compile with -lineinfo to see the source"}`;
byId("source-column").hidden = files.length === 0;
offer("kernel", report.kernels.map((kernel) => kernel.name), (index) => showKernel(report.kernels[index]));
offer("file", files.map(([path]) => baseName(path)), showFile);
if (report.kernels.length) {
  showKernel(report.kernels[0]);
  addEventListener("resize", () => (drawPlots(), Object.values(panes).forEach((pane) => pane.draw())));
} else {
  byId("main").replaceChildren("The module has no kernels.");
}
