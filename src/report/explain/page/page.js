const { report, modules, files } = JSON.parse(byId("data").textContent);
const state = { kernel: null, module: null, codeOf: new Map(), besideOf: new Map(), file: 0, line: 0 };

const LIMITS = { hardware: "the hardware", option: "-maxrregcount", directive: ".maxnreg", launch_bounds: "the launch bounds", cubin: "the cubin" };

/** The PTX lines that come from a line of the open file. @type {(line: number) => number[]} */
const linesFrom = (line) => state.module.origins.filter((origin) => origin[1] === state.file && origin[2] === line).map((origin) => origin[0]);

const panes = {
  source: new Pane("source", (index) => {
    const lines = linesFrom(index + 1);
    choose(lines, { source: index, line: lines.find((line) => state.codeOf.has(line)) ?? lines[0] });
  }),
  ptx: new Pane("ptx", (index) => choose([index + 1])),
  sass: new Pane("sass", (index) => choose([state.kernel.code[index].ptx_line].filter(Boolean), { sass: index })),
  beside: new Pane("beside", (index) => choose([state.kernel.beside.code[index].ptx_line].filter(Boolean), { beside: index })),
};

/**
 * Marks PTX lines, and what they come from and have become, in every view.
 * @param {number[]} lines @param {{line?: number, source?: number, sass?: number, beside?: number}} focus what to keep in view
 */
function choose(lines, { line = lines[0], source, sass, beside } = {}) {
  const origin = state.module.originOf.get(line);
  if (origin && origin.file !== state.file) showFile(origin.file);
  const [code, other] = [state.codeOf, state.besideOf].map((map) => lines.flatMap((one) => map.get(one) ?? []).sort((left, right) => left - right));
  panes.source.mark([source ?? (origin && origin.line - 1)].filter((index) => index !== undefined));
  panes.ptx.mark(lines.map((one) => one - 1), line && line - 1);
  panes.sass.mark(sass === undefined ? code : [...code, sass], sass ?? code[0]);
  panes.beside.mark(beside === undefined ? other : [...other, beside], beside ?? other[0]);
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
  const own = state.module.origins.filter((origin) => origin[1] === index);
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
function showPtx({ regions }) {
  const { lines } = state.module;
  panes.ptx.fill(lines.length, (row) => {
    const isLooped = regions.some(({ loop }) => loop && loop.first_line <= row + 1 && row < loop.last_line);
    const classes = `${state.codeOf.has(row + 1) ? "" : "idle"} ${isLooped ? "looped" : ""}`;
    return { gutter: `${row + 1}`, text: lines[row], classes };
  });
}

/** @param {Pane} pane @param {object} kernel */
function showSass(pane, { code, regions }) {
  pane.fill(code.length, (row) => {
    const { address, text, control, is_spill: isSpill } = code[row];
    const isLooped = regions.some(({ depth, start, end }) => depth > 0 && start <= address && address <= end);
    const classes = `${isSpill ? "spill" : ""} ${isLooped ? "looped" : ""}`;
    return { gutter: hex(address), text: text.padEnd(46), remark: control, classes };
  });
}

/** @param {object} kernel */
function showSummary(kernel) {
  const { occupancy, register_limit: limit, regions, spills } = kernel;
  const hot = regions[kernel.hot_region];
  const spilled = `${kernel.spill_store_bytes} bytes of stores, ${kernel.spill_load_bytes} of loads`;
  const spillCount = kernel.is_from_cubin ? kernel.code.filter((line) => line.is_spill).length : spills.length;
  const tiles = [
    ["Registers", kernel.registers, `of the ${limit.count} allowed by ${LIMITS[limit.set_by]}`],
    ["Occupancy", `${Math.round((100 * occupancy.warps) / occupancy.max_warps)}%`, `${occupancy.blocks} × ${occupancy.block_size} threads, limited by ${occupancy.limiter}`],
    [kernel.is_from_cubin ? "Spill instructions" : "Spilled values", spillCount, spilled, spillCount > 0],
    ["Shared memory", `${occupancy.shared_bytes} B`, `and ${kernel.stack_bytes} bytes of stack`],
    hot && [
      hot.depth ? `Hot loop, ${sourceText(hot.loop?.source) || loopText(hot.loop) || `at ${hex(hot.start)}`}` : "Whole kernel",
      (hot.depth && rateText(hot)) || `${Math.round(hot.cycles)} cycles`,
      `estimated, limited by ${hot.limiter ?? "latency"}`,
    ],
  ];
  const tile = ([name, figure, remark, isBad]) =>
    element("div", "card", element("span", "quiet", name), element("b", isBad ? "bad" : "", `${figure}`), element("span", "quiet", remark));
  byId("tiles").replaceChildren(...tiles.filter(Boolean).map(tile));
  const advice = ({ message, options }) => element("p", "", message, options.length ? element("code", "", options.join(" ")) : "");
  byId("advice").replaceChildren(element("h2", "", "Advice"), ...kernel.advice.map(advice));
  byId("advice").hidden = kernel.advice.length === 0;
  byId("block").textContent = `blocks of ${occupancy.block_size} threads${occupancy.is_assumed ? ", assumed" : ""}`;
}

/** The indices of the instructions that each PTX line became. @param {object[]} code */
function byLine(code) {
  return Map.groupBy(code.keys(), (index) => code[index].ptx_line);
}

/** @param {number} index */
function showKernel(index) {
  const kernel = report.kernels[index];
  const module = modules[kernel.module];
  module.lines ??= module.ptx.split(/\r?\n/);
  module.originOf ??= new Map(module.origins.map(([ptxLine, file, line]) => [ptxLine, { file, line }]));
  const beside = kernel.beside ?? { code: [], regions: [] };
  Object.assign(state, { kernel, module, codeOf: byLine(kernel.code), besideOf: byLine(beside.code) });
  byId("kernel").value = index;
  byId("source-column").hidden = module.origins.length === 0;
  byId("ptx-column").hidden = !module.ptx;
  byId("beside-column").hidden = !kernel.beside;
  byId("pressure-stage").textContent = kernel.is_from_cubin ? "after spilling" : "before spilling";
  showSummary(kernel);
  showPtx(kernel);
  showSass(panes.sass, kernel);
  showSass(panes.beside, beside);
  showTables(kernel);
  if (module.origins.length) showFile(module.origins[0][1]);
  choose([kernel.pressure.place?.ptx_line].filter(Boolean));
}

/** A link names a kernel by its index, after a `#`. */
function showLinkedKernel() {
  const index = Number(location.hash.slice(1));
  showKernel(report.kernels[index] ? index : 0);
}

/** @param {string} id @param {string[]} names @param {(index: number) => void} show */
function offer(id, names, show) {
  names.forEach((name, index) => byId(id).append(new Option(name, index)));
  byId(id).addEventListener("change", (event) => show(Number(event.target.value)));
}

byId("input").textContent = report.input;
document.title = `${baseName(report.input)}: warpsmith report`;
byId("about").textContent = `${report.architecture}, ${report.assembler}${files.length ? "" : "; compile with -lineinfo to see the source"}`;
byId("beside-name").textContent = baseName(report.beside ?? "");
offer("kernel", report.kernels.map((kernel) => kernel.demangled), (index) => (location.hash = index));
offer("file", files.map(([path]) => baseName(path)), showFile);
if (report.kernels.length) {
  showLinkedKernel();
  addEventListener("hashchange", showLinkedKernel);
  addEventListener("resize", () => (drawPlots(), Object.values(panes).forEach((pane) => pane.draw())));
} else {
  byId("main").replaceChildren("The module has no kernels.");
}
