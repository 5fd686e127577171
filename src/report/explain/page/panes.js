"use strict";

/** @type {(id: string) => HTMLElement} */
const byId = (id) => document.getElementById(id);

/**
 * An element. Strings among the children become text, never markup.
 * @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement}
 */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children) made.append(child);
  return made;
}

/** @typedef {{gutter: string, count?: string, text: string, remark?: string, classes?: string}} Row */

/** A list of lines that draws only those in view, since a kernel can have a million. */
class Pane {
  static ROW = 19;

  /** @param {string} id @param {(index: number) => void} choose */
  constructor(id, choose) {
    this.view = Object.assign(byId(id), { tabIndex: 0 });
    this.spacer = element("div", "");
    this.rows = element("div", "rows");
    this.view.append(this.spacer, this.rows);
    this.view.addEventListener("scroll", () => this.draw());
    this.view.addEventListener("keydown", (event) => {
      const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (!step || this.cursor + step < 0 || this.cursor + step >= this.count) return;
      event.preventDefault();
      this.pick(this.cursor + step);
    });
    this.choose = choose;
    this.fill(0, null);
  }

  /** @param {number} count @param {(index: number) => Row} row */
  fill(count, row) {
    Object.assign(this, { count, row, chosen: new Set(), cursor: 0 });
    this.spacer.style.height = `${count * Pane.ROW}px`;
    this.view.scrollTop = 0;
    this.draw();
  }

  /** @param {number} index */
  pick(index) {
    this.choose(index);
    this.cursor = index;
  }

  /** Marks lines, and brings `wanted` into view. @param {number[]} indices @param {number} wanted */
  mark(indices, wanted = indices[0]) {
    this.chosen = new Set(indices);
    if (wanted !== undefined) {
      const { scrollTop, clientHeight } = this.view;
      const top = wanted * Pane.ROW;
      if (top < scrollTop || top + Pane.ROW > scrollTop + clientHeight) this.view.scrollTop = top - clientHeight / 3;
      this.cursor = wanted;
    }
    this.draw();
  }

  draw() {
    const first = Math.floor(this.view.scrollTop / Pane.ROW);
    const end = Math.min(this.count, first + Math.ceil(this.view.clientHeight / Pane.ROW) + 1);
    this.rows.style.top = `${first * Pane.ROW}px`;
    this.rows.replaceChildren();
    for (let index = first; index < end; index++) {
      const { classes = "", ...cells } = this.row(index);
      const parts = Object.entries(cells).map(([name, part]) => element("span", name, part));
      const line = element("div", `row ${classes} ${this.chosen.has(index) ? "chosen" : ""}`, ...parts);
      // A click that ends a selection of text must leave that selection alone.
      line.addEventListener("click", () => getSelection().isCollapsed && this.pick(index));
      this.rows.append(line);
    }
  }
}

