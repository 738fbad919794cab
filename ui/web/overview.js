// The first page. Its charts come at once, and the report's parts when they are worked out.

import { get } from "./api.js";
import { legend, memoryChart, shareChart, stepChart } from "./charts.js";
import { card, empty, facts, failed, fill, h, hint, loading, Pane } from "./dom.js";
import { findings, slowSteps } from "./findings.js";
import * as format from "./format.js";
import { heatMap, MOST_BANDS } from "./heatmap.js";
import { job, report } from "./job.js";
import { changed, go, link, route } from "./route.js";
import { figure, label, table } from "./table.js";
import { PARTS } from "./theme.js";

/** @typedef {import("./api.js").Row} Row */

const MEASURES = {
  own_time: "Step time, less waiting for other ranks",
  step_time: "Step time",
  compute: "Compute",
  idle: "Idle time",
};
const LOSSES = {
  startup_ns: "Start-up",
  compile_ns: "Compiling",
  checkpoint_ns: "Checkpoints",
  evaluation_ns: "Evaluation",
  between_steps_ns: "Between steps",
  stall_ns: "Stalls",
  hang_ns: "Hangs",
  shutdown_ns: "After the last step",
  downtime_ns: "Downtime",
};
const VERDICTS = {
  true: "The data is complete. Nothing was lost.",
  false: "The data is incomplete.",
  null: "No loss is recorded, but whether the data is complete is unknown.",
};

const measure = () => Object.keys(MEASURES).find((name) => name === route().get("measure")) ?? "own_time";

/** @param {Row} report */
function headline({ steps, goodput, all_gpus: gpus, share_of_peak: peak, overhead, gpus: models }) {
  const whole = PARTS.reduce((sum, [key]) => sum + gpus[key], 0);
  const bounds = overhead && `${(100 * overhead.low).toFixed(2)} to ${(100 * overhead.high).toFixed(2)}%`;
  const figures = /** @type {[string, import("./dom.js").Content][]} */ ([
    ["Median step", format.time(steps.p50_ns)],
    ["99th percentile", format.time(steps.p99_ns)],
    [job.ranks.length > 1 ? "Steps, on all ranks" : "Steps", steps.count > 0 && format.count(steps.count)],
    ["Goodput", goodput && format.percent(goodput.ratio)],
    ["GPU idle", whole > 0 && format.percent(gpus.idle_ns / whole)],
    ["Share of peak", format.percent(peak)],
    ["Cost of tracing", overhead && [`${(100 * overhead.ratio).toFixed(2)}%`, h("small", {}, bounds)]],
    [job.ranks.length === 1 ? "Rank" : "Ranks", [format.count(job.ranks.length), h("small", {}, models[0]?.name)]],
  ]);
  return facts(figures, "tiles");
}

/** @param {Row} report */
function caveats({ complete, caveats }) {
  const verdict = VERDICTS[/** @type {keyof typeof VERDICTS} */ (String(complete))];
  return h("p", { class: complete === false ? "notice grave" : "notice" }, h("b", {}, verdict), " ", caveats.join(" "));
}

/** @param {Row} report */
function goodputCard({ goodput }) {
  if (!goodput) return null;
  const part = (/** @type {[string, string]} */ [key, name]) => ({
    name,
    ns: goodput[key],
    share: goodput[key] / goodput.wall_ns,
  });
  const rows = Object.entries(LOSSES).map(part);
  const lost = rows.filter((row) => row.share >= 0.001).sort((a, b) => b.ns - a.ns);
  const columns = [
    figure("Lost", "ns", format.time, true),
    figure("Share", "share", format.percent),
    label("To", (row) => row.name),
  ];
  const restarts = goodput.restarts ? `, over ${format.counted(goodput.restarts, "restart")}` : "";
  const recurs = (/** @type {Row} */ it) =>
    hint(
      `${it.name}, every ${it.every_steps < 1.5 ? "step" : `${format.count(it.every_steps)} steps`}: ${format.percent(it.share)}`,
    );
  const whole = h(
    "p",
    {},
    `Steps took ${format.percent(goodput.ratio)} of ${format.time(goodput.wall_ns)}${restarts}.`,
  );
  return card("Goodput", whole, lost.length > 0 && table(columns, lost), goodput.recurring.map(recurs));
}

/** @param {Row} report */
function tables(report) {
  const toCode = (/** @type {Row} */ { file, line }) => (file ? link("code", { file, line }) : null);
  /** @type {(title: string, rows: Row[], key: string, ...columns: import("./table.js").Column[]) => HTMLElement | false} */
  const timed = (title, rows, key, ...columns) =>
    rows.length > 0 &&
    card(
      title,
      table([figure("Time", key, format.time, true), figure("Share", "share", format.percent), ...columns], rows),
    );
  const waits = report.idle_causes.filter((/** @type {Row} */ cause) => cause.idle_ns > 0);
  const cause = { title: "Cause", value: (/** @type {Row} */ row) => format.words(row.cause) };
  const line = label("Line", (row) => `${format.place(row)} in ${row.module ?? row.function}`, toCode);
  const kernel = label(
    "Kernel",
    (row) => row.short_name,
    () => link("code", { table: "kernels" }),
  );
  return [
    slowSteps(report),
    timed("Top lines", report.top_lines, "total_ns", line),
    timed("Why the GPU waited", waits, "idle_ns", cause, label("Line", format.place, toCode)),
    timed("Top kernels", report.top_kernels, "total_ns", figure("Calls", "calls", format.count), kernel),
    goodputCard(report),
    report.memory.length > 0 && card("Memory", memoryChart(report.memory)),
  ];
}

/** @type {(charts: Row, shares: HTMLElement) => import("./dom.js").Content} */
function chartCards(charts, shares) {
  const has = (/** @type {unknown[]} */ columns) => columns.some((column) => column != null);
  const option = (/** @type {[string, string]} */ [value, text]) =>
    h("option", { value, selected: value === measure() }, text);
  const change = () => go(changed({ measure: choice.value }));
  const choice = h(
    "select",
    { "aria-label": "What the ranks are compared by", change },
    Object.entries(MEASURES).map(option),
  );
  const startup = () => job.warm > job.first && h("small", {}, "from the second step");
  const noSteps = empty("No steps were found. Open a range named “step” around each.");
  const heat = job.ranks.length > 1 && card(["Ranks by time", choice], heatMap(charts.heat));
  if (heat) heat.classList.add("wide");
  return [
    charts.trouble && failed(charts.trouble),
    card(["Step time", startup()], has(charts.mean_ns) ? stepChart(charts) : noSteps),
    card(
      ["Where the GPU's time went", startup()],
      has(charts.shares) ? [shareChart(charts), shares] : empty("No work on a GPU was recorded."),
    ),
    heat,
  ];
}

/** @type {import("./app.js").Opener} */
export function open(main, closed) {
  const [top, charts] = [new Pane(closed, "report"), new Pane(closed, "cards charts")];
  const [rest, shares] = [h("div", { class: "cards pairs" }), h("div")];
  const showShares = (/** @type {Row | null} */ gpus) => {
    const whole = PARTS.reduce((sum, [key]) => sum + (gpus?.[key] ?? 0), 0);
    fill(
      shares,
      legend(PARTS.map(([key, name, ink]) => [gpus ? `${name} ${format.percent(gpus[key] / whole)}` : name, ink])),
    );
  };
  const loadCharts = async (/** @type {AbortSignal} */ signal) => {
    const columns = Math.round(Math.min(600, main.clientWidth / 3));
    return chartCards(await get("overview", { columns, rows: MOST_BANDS, measure: measure() }, signal), shares);
  };
  async function loadReport() {
    if (job.state.progress < 1) return loading(`Reading the run: ${Math.round(100 * job.state.progress)}%`);
    if (top.element.querySelector(".loading")) fill(top.element, loading("Working out the findings…"));
    const whole = await report();
    fill(rest, tables(whole));
    showShares(whole.all_gpus);
    return [headline(whole), caveats(whole), findings(whole)];
  }
  showShares(null);
  fill(main, h("div", { class: "page" }, top.element, charts.element, rest));
  top.load(loadReport);
  charts.load(loadCharts);
  const refresh = () => {
    top.refresh();
    charts.refresh();
  };
  return { onRoute: () => charts.refresh(), onData: refresh, onTheme: refresh };
}
