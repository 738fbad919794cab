// The job that is shown. A time since 1970 in nanoseconds is too large for a number, so pages count from an origin.

import { get } from "./api.js";
import { link, route } from "./route.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {{ from: number, to: number, firstRank: number, lastRank: number }} Selection */

export const job = {
  /** @type {Row} The server's last word. */
  state: {},
  origin: 0n,
  first: 0,
  /** When the first step has ended. */
  warm: 0,
  last: 1,
  /** @type {number[]} */
  ranks: [],
};

/** @type {{ version: number, report: Promise<Row>, isDone: boolean } | null} */
let asked = null;

/** @param {Row} state */
export function adopt(state) {
  if (state.job !== job.state.job) [job.origin, asked] = [BigInt(state.first_ns ?? 0), null];
  job.state = state;
  if (state.job == null) return;
  job.first = relative(state.first_ns);
  [job.warm, job.last] = [job.first + state.warm_ns, job.first + state.length_ns];
  const runs = /** @type {[number, number][]} */ (state.ranks);
  job.ranks = runs.flatMap(([first, last]) => Array.from({ length: last - first + 1 }, (_, at) => first + at));
}

/** It can take long, so it goes on while the user looks at other pages. */
export function report() {
  if (!asked || (asked.isDone && asked.version !== job.state.version)) {
    const mine = { version: job.state.version, report: get("report"), isDone: false };
    mine.report.then(
      () => Object.assign(mine, { isDone: true }),
      () => Object.assign(mine, { isDone: true, version: 0 }),
    );
    asked = mine;
  }
  return asked.report;
}

/** @param {string | number | null | undefined} time Since 1970. Anything else gives NaN. */
export function relative(time) {
  if (typeof time === "number") return time - Number(job.origin);
  return time && /^-?\d{1,19}$/.test(time) ? Number(BigInt(time) - job.origin) : Number.NaN;
}

/** @param {number} time */
export const absolute = (time) => String(job.origin + BigInt(Math.round(time)));

/**
 * A link to a stretch of the timeline, with some room on both sides.
 * @type {(from: number, length: number, values?: import("./route.js").Values) => string}
 */
export function timelineAt(from, length, values = {}) {
  const room = Math.max(0.1 * length, 500);
  return link("timeline", { from: absolute(from - room), to: absolute(from + length + room), ...values });
}

/** @returns {Selection | null} */
export function selection() {
  const [from, to, first, last] = (route().get("selection") ?? "").split(",");
  const chosen = { from: relative(from), to: relative(to), firstRank: Number(first), lastRank: Number(last) };
  return chosen.from < chosen.to && [chosen.firstRank, chosen.lastRank].every(Number.isInteger) ? chosen : null;
}

/** @param {Selection} it */
export const selectionValues = (it) => ({
  from: absolute(it.from),
  to: absolute(it.to),
  first_rank: it.firstRank,
  last_rank: it.lastRank,
});

/** @param {Selection} it */
export const selectionInUrl = (it) => Object.values(selectionValues(it)).join();
