// Ranks by time, coloured by how far each is above the median rank.

import { axisLabel, timeChart } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { link } from "./route.js";
import { color, stripes } from "./theme.js";

/** @typedef {{ first: number, last: number, excess: (number | null)[], worst: (number | null)[] }} Band */

export const MOST_BANDS = 64;
/** In thousandths of a step. Less never gets the strongest colour, so that noise stays pale. */
const LEAST_SCALE = 50;
/** A rank is named from this mean excess. */
const NOTABLE = 10;

/** @param {Band[]} bands */
function worstRank(bands) {
  /** @type {Map<number, number>} */
  const sums = new Map();
  for (const { excess, worst } of bands) {
    const columns = excess.filter((it) => it != null).length;
    for (const [at, rank] of worst.entries()) {
      if (rank != null) sums.set(rank, (sums.get(rank) ?? 0) + (excess[at] ?? 0) / columns);
    }
  }
  const [rank, mean] = [...sums].sort((a, b) => b[1] - a[1])[0] ?? [0, 0];
  if (mean < NOTABLE) return "No rank stands out over the whole run.";
  const name = h("a", { href: link("timeline", { rank }) }, `Rank ${rank}`);
  return [name, ` is furthest above the median rank, by ${format.percent(mean / 1000)} on average.`];
}

/** @param {Band[]} bands */
export function heatMap(bands) {
  const [columns, rowHeight] = [bands[0].excess.length, Math.min(22, Math.max(4, Math.floor(220 / bands.length)))];
  const nearTop = (/** @type {Band} */ { excess }) => excess.map((it) => it ?? 0).sort((a, b) => b - a)[columns >> 5];
  const scale = Math.max(LEAST_SCALE, ...bands.map(nearTop));

  /** @param {import("./charts.js").Plot} plot */
  function draw(plot) {
    const { context, width } = plot;
    const x = (/** @type {number} */ column) => Math.round((column * width) / columns);
    Object.assign(context, { fillStyle: color("cool") }).fillRect(0, 0, width, plot.height);
    for (const [row, band] of bands.entries()) {
      for (const [column, excess] of band.excess.entries()) {
        context.globalAlpha = excess == null ? 0.5 : Math.min(1, Math.max(0, excess / scale)) ** 1.3;
        context.fillStyle = excess == null ? stripes(context, "faint") : color("hot");
        context.fillRect(x(column), row * rowHeight, x(column + 1) - x(column), rowHeight - Number(rowHeight > 8));
      }
      context.globalAlpha = 1;
      if (row % Math.ceil(16 / rowHeight) === 0) axisLabel(plot, (row + 0.5) * rowHeight, `rank ${band.first}`, false);
    }
  }

  const bandAt = (/** @type {number} */ y) => bands[Math.floor(y * bands.length)];
  /** @type {(column: number, y: number) => (string | false)[]} */
  function describe(column, y) {
    const { first, last, excess, worst } = bandAt(y);
    const own = excess[column];
    if (own == null) return [`Nothing was traced on ${format.ranks(first, last)}`];
    const against = `${format.percent(Math.abs(own) / 1000)} ${own < 0 ? "below" : "above"} the median rank`;
    return [`Rank ${worst[column]}: ${against}`, first !== last && `The highest of ${format.ranks(first, last)}`];
  }

  const rankAt = (/** @type {number} */ column, /** @type {number} */ y) => bandAt(y).worst[column] ?? bandAt(y).first;
  const height = rowHeight * bands.length;
  const key = h(
    "span",
    {},
    "As the median rank",
    h("i", { class: "scale" }),
    `+${format.percent(scale / 1000)} of a step`,
  );
  return [
    timeChart({ about: "Ranks by time", height, columns, draw, describe, rankAt }),
    h("p", { class: "legend" }, key, h("span", { class: "verdict" }, worstRank(bands))),
  ];
}
