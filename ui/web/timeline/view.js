// The stretch of time on the screen, which glides to where it is sent, and the picture that the server has drawn of it.

import { get } from "../api.js";
import { absolute, job } from "../job.js";

/** @typedef {{ from: number, to: number }} Times */
/** @typedef {[start: number, duration: number, name: number, count: number, row: number, isMatch: number, filled: number]} Box */
/** @typedef {{ table: string, device: number | null, id: string | null, boxes: Box[] }} Lane */
/** @typedef {{ device: number | null, life: [number, number], shares: number[][] }} Gpu */
/** @typedef {{ start: number, end: number, kind: string, text: string }} Stretch */
/** @typedef {{ rank: number, steps: number[][], wide_steps: number[][], gpus: Gpu[], lanes: Lane[], stretches: Stretch[] }} Rank */
/**
 * @typedef {object} Picture Its times are counted from `from`.
 * @property {number} from
 * @property {number} to
 * @property {number} columns
 * @property {Map<number, Rank>} ranks
 * @property {{ text: string, kind: string }[]} names
 * @property {string[]} left_out
 * @property {string | null} trouble
 */

const SHORTEST_NS = 200;
const COLUMN_PIXELS = 2.5;
/** A picture reaches this much of the view beyond each side, so that a pan shows no blank. */
const MARGIN = 0.15;
/** A request that the view has left is cancelled once it is this old. Until then it gives a gliding view its pictures. */
const PATIENCE_MS = 350;
const GLIDE_MS = 45;

export class View {
  from = 0;
  to = 1;
  /** @type {Times} */
  target = { from: 0, to: 1 };

  /** @type {(from: number, to: number, atOnce?: boolean) => void} */
  moveTo(from, to, atOnce = false) {
    const whole = job.last - job.first;
    const length = Math.min(Math.max(to - from, SHORTEST_NS), Math.max(3 * whole, 1e6));
    const middle = Math.min(Math.max((from + to) / 2, job.first - whole), job.last + whole);
    this.target = { from: middle - length / 2, to: middle + length / 2 };
    if (atOnce || matchMedia("(prefers-reduced-motion: reduce)").matches) Object.assign(this, this.target);
  }

  /** @type {(factor: number, share: number) => void} The time at `share` of the width stays where it is. */
  zoom(factor, share) {
    const { from, to } = this.target;
    const length = Math.min(Math.max((to - from) * factor, SHORTEST_NS), Math.max(3 * (job.last - job.first), 1e6));
    const fixed = from + share * (to - from);
    this.moveTo(fixed - share * length, fixed + (1 - share) * length);
  }

  /** @type {(share: number, atOnce?: boolean) => void} */
  pan(share, atOnce = false) {
    const { from, to } = this.target;
    this.moveTo(from + share * (to - from), to + share * (to - from), atOnce);
  }

  /** Returns whether it is still on its way. @param {number} elapsed In milliseconds. */
  glide(elapsed) {
    const [{ from, to }, pull] = [this.target, 1 - Math.exp(-elapsed / GLIDE_MS)];
    const isThere = Math.abs(from - this.from) + Math.abs(to - this.to) < 0.002 * (to - from);
    if (isThere) Object.assign(this, this.target);
    else [this.from, this.to] = [this.from + pull * (from - this.from), this.to + pull * (to - this.to)];
    return !isThere;
  }
}

/** Keeps one request under way, for the latest of what is wanted. */
export class Pictures {
  /** @type {Picture | null} */
  latest = null;
  /** @type {unknown} */
  error = null;
  #wanted = "";
  #isStale = false;
  /** @type {{ key: string, began: number, controller: AbortController } | null} */
  #request = null;
  #ask = () => {};

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
  }

  get isBusy() {
    return this.#request != null;
  }

  /** @type {(times: Times, width: number, values: { ranks: string, open: string, search: string }) => void} */
  want(times, width, values) {
    const margin = MARGIN * (times.to - times.from);
    const [from, to] = [Math.floor(times.from - margin), Math.ceil(times.to + margin)];
    const columns = Math.max(1, Math.min(2000, Math.round(((1 + 2 * MARGIN) * width) / COLUMN_PIXELS)));
    const key = JSON.stringify([from, to, columns, values]);
    if (key === this.#wanted) return;
    this.#wanted = key;
    this.#ask = async () => {
      const request = { key, began: performance.now(), controller: new AbortController() };
      [this.#request, this.#isStale] = [request, false];
      try {
        const reply = await get(
          "timeline",
          { from: absolute(from), to: absolute(to), columns, ...values },
          request.controller.signal,
        );
        const ranks = new Map(reply.ranks.map((/** @type {Rank} */ it) => [it.rank, it]));
        [this.latest, this.error] = [{ ...reply, from, to, columns, ranks }, null];
      } catch (error) {
        if (!request.controller.signal.aborted) this.error = error;
      }
      this.#request = null;
      if (this.#wanted && (this.#wanted !== key || this.#isStale || request.controller.signal.aborted)) this.#ask();
      this.onChange();
    };
    const request = this.#request;
    if (!request) this.#ask();
    else
      setTimeout(
        () => this.#wanted === request.key || request.controller.abort(),
        request.began + PATIENCE_MS - performance.now(),
      );
  }

  /** Asks for the same again. */
  refresh() {
    if (this.#request) this.#isStale = true;
    else this.#ask();
  }

  close() {
    this.#wanted = "";
    this.#request?.controller.abort();
  }
}
