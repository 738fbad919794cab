// Source code, with each line's time in the margin.

import { get } from "./api.js";
import { empty, h, hint } from "./dom.js";
import * as format from "./format.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {{ text: string, share: number, isOwn: boolean }} Margin */

/** A longer file is shown only around the chosen line. */
const MOST_LINES = 5000;

/** @type {(lines: string[], first: number, chosen: number, margins?: Map<number, Margin>) => HTMLElement} */
export function listing(lines, first, chosen, margins) {
  const largest = Math.max(...[...(margins?.values() ?? [])].map((margin) => margin.share));
  /** @type {(text: string, at: number) => HTMLElement} */
  function line(text, at) {
    const margin = margins?.get(first + at);
    const bar = margin && h("i", { style: { width: `${(100 * margin.share) / largest}%` } });
    const time = margins && h("span", { class: margin?.isOwn ? "margin" : "margin through" }, bar, margin?.text);
    const number = h("span", { class: "number" }, first + at);
    return h("div", { class: first + at === chosen ? "chosen" : null }, time, number, h("code", {}, text));
  }
  return h("div", { class: "listing", tabindex: 0, role: "region", "aria-label": "Source" }, lines.map(line));
}

/** @param {Row} about */
export function doubts(about) {
  if (about.is_elsewhere) return hint(`The job ran in another folder. This is ${about.path}, whose lines may differ.`);
  return about.is_newer && hint("This file has changed since the job began, so its lines may have moved.");
}

/**
 * A line's own time is the table's. A line that only calls other code has the time of all that it called.
 * @type {(code: Row, file: string) => Map<number, Margin>}
 */
function marginsOf(code, file) {
  /** @type {(pairs: [number, number][]) => Map<number, number>} */
  const sum = (pairs) => pairs.reduce((all, [line, it]) => all.set(line, (all.get(line) ?? 0) + it), new Map());
  /** @type {(rows: Row[], key: string) => Map<number, number>} */
  const byLine = (rows, key) => sum(rows.filter((row) => row.file === file).map((row) => [row.line, row[key]]));
  const through = sum(
    code.stacks.flatMap((/** @type {Row} */ stack) => {
      const frames = /** @type {Row[]} */ (stack.frames.map((/** @type {number} */ at) => code.frames[at]));
      return [...new Set(frames.filter((it) => it.file === file).map((it) => it.line))].map((line) => [
        line,
        stack.total_ns,
      ]);
    }),
  );
  /** @type {[Map<number, number>, (value: number) => string, boolean][]} The later ones win. */
  const layers = [
    [byLine(code.thread_trace, "stall"), (cycles) => `${format.count(cycles)} stalled`, true],
    [byLine(code.pc_samples, "samples"), (samples) => format.counted(samples, "sample"), true],
    [through, format.time, false],
    [byLine(code.top_model_lines, "total_ns"), format.time, true],
    [byLine(code.top_lines, "total_ns"), format.time, true],
  ];
  /** @type {Map<number, Margin>} */
  const margins = new Map();
  for (const [values, show, isOwn] of layers) {
    for (const [line, share] of values) margins.set(line, { text: show(share), share, isOwn });
  }
  return margins;
}

/** @type {(code: Row, file: string, chosen: number, signal: AbortSignal) => Promise<import("./dom.js").Content>} */
export async function sourceOf(code, file, chosen, signal) {
  if (!code.sources.includes(file)) {
    return empty(
      `${file} is not under the folder that gputap ui was started in. Give its folder with `,
      h("code", {}, "--sources"),
      ".",
    );
  }
  const { lines, about } = await get("source", { file }, signal);
  const skipped = Math.max(0, Math.min(chosen - MOST_LINES / 2, lines.length - MOST_LINES));
  const margins = marginsOf(code, file);
  const element = listing(lines.slice(skipped, skipped + MOST_LINES), skipped + 1, chosen, margins);
  requestAnimationFrame(() => {
    const line = element.querySelector(".chosen");
    if (line instanceof HTMLElement) element.scrollTop = line.offsetTop - element.clientHeight / 2;
  });
  const hasCallers = [...margins.values()].some((margin) => !margin.isOwn);
  return [doubts(about), element, hasCallers && hint("A grey time is that of the code which the line calls.")];
}
