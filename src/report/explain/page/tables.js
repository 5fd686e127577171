const ROLES = {
  carried: "carried from trip to trip",
  invariant: "made before the loop and used in it",
  temporary: "made and used within a trip",
  passes_through: "only needed after the loop",
  outside_loops: "waiting to be used",
};

/** @type {(path: string) => string} */
const baseName = (path) => path.split(/[\\/]/).pop();
/** @type {(address: number) => string} */
const hex = (address) => address.toString(16).padStart(4, "0");
/** @type {(place: ?object) => string} */
const placeText = (place) =>
  place ? `line ${place.ptx_line}${place.source ? ` (${sourceText(place.source)})` : ""}` : "";
/** @type {(loop: ?object) => string} */
const loopText = (loop) => (loop ? `${loop.label}, lines ${loop.first_line}–${loop.last_line}` : "");
/** @type {(source: ?object) => string} */
const sourceText = (source) => (source ? `${baseName(source.file)}:${source.line}` : "");
/** Loops that are unrolled differently compare by this. @type {(region: ?object) => string} */
const rateText = (region) => (region?.work ? `${(region.cycles / region.work.count).toFixed(2)} cycles/${region.work.element}` : "");

/**
 * Merges the values that come from one source line and are alike otherwise.
 * @param {object[]} values @param {(value: object) => string} kind @param {string[]} sums the fields that add up
 */
function bySourceLine(values, kind, sums) {
  const groups = Map.groupBy(values, (value) => `${sourceText(value.defined?.source) || value.name} ${kind(value)}`);
  return [...groups.values()].map((group) => {
    const others = new Set(group.map((value) => value.name)).size - 1;
    const totals = sums.map((field) => [field, group.reduce((sum, value) => sum + value[field], 0)]);
    return { ...group[0], ...Object.fromEntries(totals), name: group[0].name + (others ? ` and ${others} more` : "") };
  });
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
    table("Side by side", kernel.beside ? [{ ...kernel, file: report.input }, { ...kernel.beside, file: report.beside }] : [], {
      file: (it) => baseName(it.file),
      registers: (it) => it.registers,
      "resident warps": (it) => it.occupancy.warps,
      stack: (it) => it.stack_bytes,
      "spill instructions": (it) => it.code.filter((line) => line.is_spill).length,
      instructions: (it) => it.code.length,
      "hot loop": (it) => rateText(it.regions[it.hot_region]),
    }, () => []),
    table("Estimated cycles for one trip of one warp", kernel.regions, {
      region: (it) => (it.depth ? "  ".repeat(it.depth - 1) + (loopText(it.loop) || `loop at ${hex(it.start)}`) : "whole kernel, each loop once"),
      instructions: (it) => it.instructions,
      cycles: (it) => Math.round(it.cycles),
      "for each": rateText,
      "% of time": (it) => Math.round(100 * it.share),
      alone: (it) => Math.round(it.cycles_alone),
      "limited by": (it) => it.limiter ?? "latency",
      "busy cycles": (it) => it.units.slice(0, 5).map(({ unit, cycles }) => `${unit} ${cycles}`).join(", "),
    }, (it) => [kernel.code[it.start / 16]?.ptx_line]),
    table("Spills", bySourceLine(kernel.spills, (it) => [it.role, it.cause, loopText(it.loop)].join(), ["stores", "loads"]), {
      value: (it) => it.name,
      "defined at": (it) => placeText(it.defined),
      stores: (it) => it.stores,
      loads: (it) => it.loads,
      depth: (it) => it.loop_depth,
      loop: (it) => loopText(it.loop),
      cause: (it) => `${it.cause}: ${it.crowd} live at ${placeText(it.crowded_at)}`,
      "role there": (it) => ROLES[it.role],
    }, defined),
    table(`Live at the peak, ${placeText(kernel.pressure.place)}`, bySourceLine(kernel.pressure.live, (it) => it.role, ["registers"]), {
      value: (it) => it.name,
      registers: (it) => it.registers,
      "defined at": (it) => placeText(it.defined),
      role: (it) => ROLES[it.role],
    }, defined),
    table("Local variables", kernel.local_variables, { name: (it) => it.name, bytes: (it) => it.bytes, "used at": (it) => it.used_at.map(sourceText).join(", ") }, () => []),
    table("Added waits and other notes", kernel.notes, { at: (it) => placeText(it.place), note: (it) => it.message }, (it) => [it.place?.ptx_line]),
    table("Fusions", kernel.fusions, {
      PTX: (it) => it.parts.join(" + "),
      SASS: (it) => it.into,
      lines: (it) => it.ptx_lines.join(", "),
      rounding: (it) => (it.changes_rounding ? "once instead of twice" : "unchanged"),
    }, (it) => it.ptx_lines.toReversed()),
  );
}
