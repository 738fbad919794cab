// Charts over the run's time. A click or a drag on one leads to that time on the timeline.

import { h, hideTip, showTip } from "./dom.js";
import * as format from "./format.js";
import { absolute, job, relative } from "./job.js";
import { go, link } from "./route.js";
import { color, PARTS, prepare, stripes } from "./theme.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {{ context: CanvasRenderingContext2D, width: number, height: number }} Plot Its origin is its top left. */
/**
 * @typedef {object} Chart Places in it are shares of its width and its height.
 * @property {string} about
 * @property {number} height
 * @property {number} columns
 * @property {(plot: Plot) => void} draw
 * @property {(column: number, y: number) => (string | false)[]} describe
 * @property {(column: number, y: number) => number | null} [rankAt]
 */

const MARGIN = { left: 66, top: 10, right: 8, bottom: 22 };

/** @type {(plot: Plot, y: number, text: string, hasLine?: boolean) => void} */
export function axisLabel({ context, width }, y, text, hasLine = true) {
  Object.assign(context, { fillStyle: color("faint"), textAlign: "right" }).fillText(text, -8, y);
  if (hasLine) Object.assign(context, { fillStyle: color("rule") }).fillRect(0, Math.round(y), width, 1);
}

/** @type {(plot: Plot, from: number, to: number) => void} */
function timeAxis({ context, width, height }, from, to) {
  const [times, grain] = format.ticks(from - job.first, to - job.first, width / 110, true);
  Object.assign(context, { fillStyle: color("faint"), textAlign: "center" });
  for (const time of times) {
    const x = (width * (time + job.first - from)) / (to - from);
    context.fillRect(Math.round(x), height, 1, 4);
    if (x < width - 24) context.fillText(format.clock(time, grain), x, height + 14);
  }
}

/** @param {Chart} chart */
export function timeChart(chart) {
  const [from, to] = [job.warm, job.last];
  const style = { height: `${chart.height + MARGIN.top + MARGIN.bottom}px` };
  const canvas = h("canvas", { class: "chart", role: "img", "aria-label": chart.about, style });
  const width = () => canvas.clientWidth - MARGIN.left - MARGIN.right;
  const within = (/** @type {number} */ share) => Math.min(0.9999, Math.max(0, share));
  const xOf = (/** @type {MouseEvent} */ event) => within((event.offsetX - MARGIN.left) / width());
  const yOf = (/** @type {MouseEvent} */ event) => within((event.offsetY - MARGIN.top) / chart.height);
  /** @type {number | null} */
  let pressed = null;

  function draw(dragged = 0) {
    const plot = { context: prepare(canvas), width: width(), height: chart.height };
    plot.context.translate(MARGIN.left, MARGIN.top);
    chart.draw(plot);
    timeAxis(plot, from, to);
    plot.context.fillStyle = color("selection");
    if (pressed != null) plot.context.fillRect(pressed * plot.width, 0, (dragged - pressed) * plot.width, plot.height);
  }

  canvas.addEventListener("pointerdown", (event) => {
    pressed = xOf(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const when = format.clock(from - job.first + xOf(event) * (to - from), (to - from) / chart.columns);
    showTip(event, ...chart.describe(Math.floor(xOf(event) * chart.columns), yOf(event)), `at ${when}`);
    if (pressed != null) draw(xOf(event));
  });
  canvas.addEventListener("pointerleave", hideTip);
  canvas.addEventListener("pointerup", (event) => {
    if (pressed == null) return;
    const [left, right] = [Math.min(pressed, xOf(event)), Math.max(pressed, xOf(event))];
    const room = (right - left) * width() < 4 ? 0.02 : 0;
    const [start, end] = [left - room, right + room].map((share) => absolute(from + share * (to - from)));
    const rank = chart.rankAt?.(Math.floor(xOf(event) * chart.columns), yOf(event));
    go(link("timeline", { from: start, to: end, rank }));
  });
  new ResizeObserver(() => canvas.isConnected && draw()).observe(canvas);
  return canvas;
}

/** @param {[string, string][]} entries The words and the style of each. */
export function legend(entries) {
  const entry = (/** @type {[string, string]} */ [text, kind]) => h("span", {}, h("i", { class: kind }), text);
  return h("p", { class: "legend" }, entries.map(entry));
}

/** @param {Row} charts */
export function stepChart(charts) {
  const [means, longest] = /** @type {[(number | null)[], number[]]} */ ([charts.mean_ns, charts.longest_ns]);
  const known = means.filter((mean) => mean != null).sort((a, b) => a - b);
  // One step that hung must not flatten all the others.
  const top = 1.1 * Math.min(Math.max(...longest), 3 * (known[Math.floor(0.75 * known.length)] ?? 1));
  /** @param {Plot} plot */
  function draw(plot) {
    const { context, width, height } = plot;
    const [y, step] = [(/** @type {number} */ ns) => height * (1 - Math.min(ns, top) / top), width / means.length];
    for (const tick of format.ticks(0, top, 4)[0]) axisLabel(plot, y(tick), format.time(tick));
    const [line, band] = [new Path2D(), new Path2D()];
    for (const [column, mean] of means.entries()) {
      if (mean == null) continue;
      const x = column * step;
      band.rect(x, y(longest[column]), Math.max(step, 1), y(mean) - y(longest[column]));
      line[means[column - 1] == null ? "moveTo" : "lineTo"](x, y(mean));
      line.lineTo(x + step, y(mean));
      context.fillStyle = color("alarm");
      if (longest[column] > top) context.fill(new Path2D(`M${x + step / 2} -9l4 7h-8z`));
    }
    Object.assign(context, { fillStyle: color("band") }).fill(band);
    Object.assign(context, { strokeStyle: color("compute"), lineWidth: 1.75, lineJoin: "round" }).stroke(line);
  }
  const describe = (/** @type {number} */ at) =>
    means[at] == null ? ["No step"] : [`Mean ${format.time(means[at])}, longest ${format.time(longest[at])}`];
  const entries = /** @type {[string, string][]} */ ([
    ["Mean", "compute"],
    ["Longest, on any rank", "band"],
    ["Above the chart", "above"],
  ]);
  const chart = timeChart({ about: "Step time over the run", height: 130, columns: means.length, draw, describe });
  return [chart, legend(entries.slice(0, Math.max(...longest) > top ? 3 : 2))];
}

/** @param {Row} charts */
export function shareChart(charts) {
  const shares = /** @type {(number[] | null)[]} */ (charts.shares);
  /** @param {Plot} plot */
  function draw(plot) {
    const { context, width, height } = plot;
    const x = (/** @type {number} */ column) => Math.round((column * width) / shares.length);
    for (const [column, parts] of shares.entries()) {
      let bottom = height;
      for (const [part, share] of (parts ?? [1000]).entries()) {
        context.fillStyle = parts ? color(PARTS[part][2]) : stripes(context, "faint");
        bottom -= (share * height) / 1000;
        context.fillRect(x(column), bottom, x(column + 1) - x(column), (share * height) / 1000);
      }
    }
    for (const share of [0, 0.5, 1]) axisLabel(plot, height * (1 - share), `${100 * share}%`, false);
  }
  const describe = (/** @type {number} */ at) =>
    shares[at]?.map((share, part) => `${PARTS[part][1]} ${format.percent(share / 1000)}`) ?? ["Not traced"];
  return timeChart({ about: "Where the GPUs' time went", height: 130, columns: shares.length, draw, describe });
}

/** @param {Row[]} bins The report's `memory`. */
export function memoryChart(bins) {
  const [from, to, columns] = [job.warm, job.last, 400];
  const xs = bins.map((bin) => Math.min(1, Math.max(0, (relative(bin.start_ns) - from) / (to - from))));
  const [limit, most] = ["limit_bytes", "reserved_bytes"].map((key) => Math.max(...bins.map((bin) => bin[key])));
  const top = 1.08 * Math.max(1, most > 0.4 * limit ? Math.max(limit, most) : most);
  /** @type {[string, string, string, number[]][]} */
  const lines = [
    ["reserved_bytes", "Reserved", "communication", []],
    ["peak_bytes", "Peak", "copy", []],
    ["allocated_bytes", "Allocated", "compute", []],
    ["limit_bytes", "Limit", "alarm", [5, 4]],
  ];
  const shown = lines.slice(0, limit <= top ? 4 : 3);
  /** @param {Plot} plot */
  function draw(plot) {
    const { context, width, height } = plot;
    for (const tick of format.ticks(0, top, 4)[0])
      axisLabel(plot, height * (1 - tick / top), tick ? format.bytes(tick) : "0");
    for (const [key, , ink, dashes] of shown) {
      const line = new Path2D();
      for (const [at, bin] of bins.entries()) line.lineTo(xs[at] * width, height * (1 - bin[key] / top));
      line.lineTo(width, height * (1 - bins[bins.length - 1][key] / top));
      context.setLineDash(dashes);
      Object.assign(context, { strokeStyle: color(ink), lineWidth: 1.75 }).stroke(line);
    }
  }
  /** @param {number} column */
  function describe(column) {
    const bin = bins.findLast((_, at) => xs[at] <= column / columns) ?? bins[0];
    return [`Step ${format.count(bin.step)}`, ...lines.map(([key, name]) => `${name} ${format.bytes(bin[key])}`)];
  }
  const last = bins[bins.length - 1];
  const chart = timeChart({ about: "The allocator's memory over the run", height: 130, columns, draw, describe });
  return [chart, legend(shown.map(([key, name, ink]) => [`${name} ${format.bytes(last[key])}`, ink]))];
}
