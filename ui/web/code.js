// The time on the GPU by stack, line, module, operator, kernel and instruction, for the whole run or the selection.

import { get } from "./api.js";
import { card, empty, fill, h, Pane } from "./dom.js";
import { flameGraph } from "./flame.js";
import * as format from "./format.js";
import { sampleColumns, traceColumns } from "./instructions.js";
import { job, selection, selectionValues, timelineAt } from "./job.js";
import { changed, go, link, record, route } from "./route.js";
import { sourceOf } from "./source.js";
import { figure, label, table } from "./table.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {{ name: string, title: string, rows: Row[], columns: import("./table.js").Column[] }} Tab */

const toSource = (/** @type {Row} */ { file, line }) => (file ? changed({ file, line }) : null);

/** @param {string} search */
const toTimeline = (search) => link("timeline", { search, find: true, selection: route().get("selection") });

/** @type {(code: Row) => Tab[]} */
function tabsOf(code) {
  const times = [figure("Time", "total_ns", format.time, true), figure("Share", "share", format.percent)];
  const backward = figure("Backward", "backward_ns", (ns) => (ns ? format.time(ns) : ""));
  const lines = [
    ...times,
    backward,
    figure("Launches", "launches", format.count),
    label("Line", format.place, toSource),
    label("In", (row) => row.module ?? row.function ?? ""),
  ];
  const operators = [
    ...times,
    figure("Speed", "flops_per_second", format.flops),
    figure("Of peak", "share_of_peak", format.percent),
    label(
      "Operator",
      (row) => row.operator,
      (row) => toTimeline(row.operator),
    ),
    label("Shapes", (row) => [row.shapes, row.dtypes?.split(",")[0]].join(" ").trim()),
  ];
  const kernels = [
    ...times,
    figure("Calls", "calls", format.count),
    {
      ...figure("Each", "", String),
      value: (/** @type {Row} */ row) => row.total_ns / row.calls,
      show: (/** @type {Row} */ row) => format.time(row.total_ns / row.calls),
    },
    label(
      "Kernel",
      (row) => row.short_name,
      (row) => toTimeline(row.name.slice(0, 500)),
    ),
  ];
  const modules = [
    ...times,
    backward,
    label(
      "Module",
      (row) => row.module,
      (row) => toTimeline(row.module),
    ),
  ];
  const all = [
    { name: "lines", title: "Lines", rows: code.top_lines, columns: lines },
    { name: "package", title: "Lines of the model's package", rows: code.top_model_lines, columns: lines },
    { name: "modules", title: "Modules", rows: code.top_modules, columns: modules },
    { name: "operators", title: "Operators", rows: code.top_operators, columns: operators },
    { name: "kernels", title: "Kernels", rows: code.top_kernels, columns: kernels },
    { name: "samples", title: "PC samples", rows: code.pc_samples, columns: sampleColumns(toSource) },
    { name: "trace", title: "Thread trace", rows: code.thread_trace, columns: traceColumns(toSource) },
  ];
  return all.filter((tab) => tab.rows.length > 0);
}

/** @param {Row} code */
function scope(code) {
  const chosen = selection();
  if (!chosen) {
    const estimated = code.estimated ? " The figures are estimates from samples." : "";
    return h(
      "p",
      { class: "notice" },
      h("b", {}, "The whole run."),
      `${estimated} To see a part, select it on the timeline.`,
    );
  }
  const { from, to, firstRank, lastRank } = chosen;
  const href = timelineAt(from, to - from, { selection: route().get("selection"), rank: firstRank });
  const what = `${format.time(to - from)} from ${format.clock(from - job.first, (to - from) / 100)}, on ${format.ranks(firstRank, lastRank)}`;
  const grain = code.from_detail ? "" : "It is added up from windows of about ten seconds. ";
  const whole = h("a", { href: changed({ selection: null, zoom: null }) }, "Show the whole run");
  return h("p", { class: "notice" }, h("b", {}, "The selection: "), h("a", { href }, what), `. ${grain}`, whole);
}

/** @type {import("./app.js").Opener} */
export function open(main, closed) {
  const [pane, source, tables] = [
    new Pane(closed, "page"),
    new Pane(closed, "source"),
    h("section", { class: "card" }),
  ];
  const sourceTitle = h("span");
  /** @type {Row | null} */
  let code = null;
  /** @type {ReturnType<typeof flameGraph> | null} */
  let flame = null;
  let [loadedSelection, shownPlace] = [route().get("selection"), ""];

  /** @param {Row} code */
  function showChoices(code) {
    const [tabs, values, hadFocus] = [tabsOf(code), route(), document.activeElement?.matches(".tabs a")];
    const tab = tabs.find((it) => it.name === values.get("table")) ?? tabs[0];
    const heading = (/** @type {Tab} */ it) =>
      h("a", { href: changed({ table: it.name, sort: null }), "aria-current": it === tab && "true" }, it.title);
    const options = { sort: values.get("sort"), onSort: (/** @type {string} */ sort) => record({ sort }), shown: 50 };
    fill(
      tables,
      h("nav", { class: "tabs", "aria-label": "Tables" }, tabs.map(heading)),
      table(tab.columns, tab.rows, options),
    );
    if (hadFocus) /** @type {HTMLElement} */ (tables.querySelector("[aria-current]")).focus();
    flame?.zoomTo(values.get("zoom") ?? "");

    const first = [tab, ...tabs].flatMap((it) => it.rows).find((row) => row.file);
    const [file, line] = values.has("file")
      ? [values.get("file"), Number(values.get("line"))]
      : [first?.file, first?.line];
    if (!file || shownPlace === `${file}:${line}`) return;
    shownPlace = `${file}:${line}`;
    fill(sourceTitle, h("span", { title: file }, format.place({ file, line })));
    source.load((signal) => sourceOf(code, file, line, signal));
  }

  /** @param {AbortSignal} signal */
  async function load(signal) {
    const chosen = selection();
    const loaded = /** @type {Row} */ (await get("code", chosen ? selectionValues(chosen) : {}, signal));
    code = tabsOf(loaded).length > 0 ? loaded : null;
    if (!code) return [scope(loaded), empty(`No work on a GPU was recorded${chosen ? " in the selection" : ""}.`)];
    /** @type {(zoom: string, frame?: Row) => void} */
    const choose = (zoom, frame) => go(changed(frame ? { zoom, file: frame.file, line: frame.line } : { zoom }));
    [flame, shownPlace] = [code.stacks.length > 0 ? flameGraph(code, choose) : null, ""];
    showChoices(code);
    const about = h("small", {}, "Each box is as wide as the GPU time that it launched. Choose one to widen it.");
    const cards = h(
      "div",
      { class: shownPlace ? "cards split" : "cards single" },
      tables,
      shownPlace && card(sourceTitle, source.element),
    );
    return [scope(code), flame && card(["Flame graph", about], flame.element), cards];
  }

  fill(main, pane.element);
  pane.load(load, "Adding up the kernels…");
  function onRoute() {
    if (loadedSelection === route().get("selection")) return code && showChoices(code);
    [code, loadedSelection] = [null, route().get("selection")];
    pane.load(load, "Adding up the kernels…");
  }
  return { onRoute, onData: () => selection() || job.state.progress < 1 || pane.refresh() };
}
