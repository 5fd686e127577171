const { command, kernels } = JSON.parse(byId("data").textContent);
/** How many rows are drawn at a time, since a build can have tens of thousands. */
const STEP = 200;

/** Each column has its text, and for a figure a `rank` that is highest where it is worst. */
const COLUMNS = [
  { name: "kernel", text: (it) => it.name },
  { name: "module", text: (it) => it.module },
  { name: "target", text: (it) => it.architecture },
  { name: "spill bytes", text: (it) => it.spill_bytes, rank: (it) => it.spill_bytes, isBad: (it) => it.spill_bytes > 0 },
  { name: "stack bytes", text: (it) => it.stack_bytes, rank: (it) => it.stack_bytes },
  { name: "registers", text: (it) => it.registers, rank: (it) => it.registers },
  { name: "occupancy", text: (it) => `${Math.round(it.occupancy)}%`, rank: (it) => -it.occupancy },
  { name: "limited by", text: (it) => it.limiter },
  { name: "instructions", text: (it) => it.instructions, rank: (it) => it.instructions },
  { name: "compile ms", text: (it) => it.milliseconds.toFixed(1), rank: (it) => it.milliseconds },
];
const state = { column: null, sign: 1, shown: STEP };

/** Sorting is stable, so earlier choices break ties. @param {object} column */
function sortBy(column) {
  state.sign = column === state.column ? -state.sign : 1;
  state.column = column;
  const { text, rank } = column;
  const order = rank ? (one, other) => rank(other) - rank(one) : (one, other) => (text(one) > text(other)) - (text(one) < text(other));
  kernels.sort((one, other) => state.sign * order(one, other));
  for (const { head } of COLUMNS) head.removeAttribute("aria-sort");
  column.head.setAttribute("aria-sort", "other");
}

/** @param {object} kernel */
function row(kernel) {
  const cells = COLUMNS.map(({ text, rank, isBad }) => element("td", `${rank ? "number" : ""} ${isBad?.(kernel) ? "bad" : ""}`, `${text(kernel)}`));
  cells[0].replaceChildren(Object.assign(element("a", "", kernel.name), { href: kernel.page, title: kernel.name }));
  cells[1].title = kernel.module;
  return element("tr", "", ...cells);
}

/** @param {number} shown */
function draw(shown = STEP) {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const [architecture, onlySpilling] = [byId("architecture").value, byId("spilling").checked];
  const wanted = kernels.filter(
    (it) => words.every((word) => it.words.includes(word)) && (!architecture || it.architecture === architecture) && (!onlySpilling || it.spill_bytes > 0),
  );
  state.shown = shown;
  byId("rows").replaceChildren(...wanted.slice(0, shown).map(row));
  byId("count").textContent = `${wanted.length} of ${kernels.length} kernels; click a heading to rank by it`;
  byId("more").hidden = wanted.length <= shown;
}

function showSummary() {
  const count = (test) => kernels.filter(test).length;
  const seconds = kernels.reduce((sum, it) => sum + it.milliseconds, 0) / 1000;
  const tiles = [
    ["Kernels", kernels.length, `in ${new Set(kernels.map((it) => it.page.split("#")[0])).size} assembled modules`],
    ["Spilling", count((it) => it.spill_bytes > 0), "kernels"],
    ["Low occupancy", count((it) => it.occupancy <= 25), "kernels at 25% or less"],
    ["Compile time", `${seconds.toFixed(2)} s`, "summed over kernels"],
  ];
  const tile = ([name, figure, remark]) => element("div", "card", element("span", "quiet", name), element("b", "", `${figure}`), element("span", "quiet", remark));
  byId("tiles").replaceChildren(...tiles.map(tile));
}

for (const kernel of kernels) kernel.words = `${kernel.name} ${kernel.module}`.toLowerCase();
for (const column of COLUMNS) {
  const choose = () => (sortBy(column), draw());
  const control = { tabIndex: 0, onclick: choose, onkeydown: (event) => event.key === "Enter" && choose() };
  column.head = byId("heads").appendChild(Object.assign(element("th", column.rank ? "number" : "", column.name), control));
}
for (const name of [...new Set(kernels.map((it) => it.architecture))].sort()) byId("architecture").append(new Option(name));
for (const id of ["filter", "architecture", "spilling"]) byId(id).addEventListener("input", () => draw());
byId("more").addEventListener("click", () => draw(state.shown + STEP));
byId("command").textContent = command;
for (const name of ["compile ms", "occupancy", "spill bytes"]) sortBy(COLUMNS.find((column) => column.name === name));
showSummary();
draw();
