// All that is known of the box that was chosen.

import { get } from "../api.js";
import { empty, facts, h } from "../dom.js";
import * as format from "../format.js";
import { absolute, job } from "../job.js";
import { changed, link } from "../route.js";
import { doubts, listing } from "../source.js";

/** @typedef {import("../api.js").Row} Row */
/** @typedef {import("../dom.js").Content} Content */
/** @typedef {import("./draw.js").Chosen} Chosen */

const TITLES = {
  kernels: "Kernel",
  copies: "Copy",
  markers: "Range",
  api_calls: "Call",
  host_samples: "On the host",
  gaps: "Idle gap",
};

/** @param {Chosen} it */
export const itemInUrl = (it) => [it.table, it.rank, absolute(it.start), it.duration, it.lane].join();

/** @type {(title: string, ...content: Content[]) => HTMLElement} */
export const part = (title, ...content) => h("section", {}, h("h3", {}, title), ...content);

/** @type {(row: Row, prefix: string) => string | false} */
const size = (row, prefix) =>
  row[`${prefix}_x`] != null && ["x", "y", "z"].map((axis) => format.count(row[`${prefix}_${axis}`] ?? 1)).join(" × ");

/** @type {(row: Row, chosen: Chosen, launch: [string, Content][]) => HTMLElement} */
function own(row, chosen, launch) {
  const exact =
    row.duration_ns == null ? "unknown" : `${format.time(row.duration_ns)} (${format.count(row.duration_ns)} ns)`;
  return facts([
    ["Start", format.clock(chosen.start - job.first, 1)],
    ["Duration", exact],
    ["Step", row.step],
    ...launch,
    ["In the range", row.marker ?? row.host_range],
    ["In the call", row.host_call],
    ["Known from", row.is_exact != null && (row.is_exact ? "a timer" : "a sample of the stack")],
    ["Size", row.bytes < 1e3 && row.bytes != null ? format.counted(row.bytes, "byte") : format.bytes(row.bytes)],
    ["From", row.source_memory],
    ["To", row.target_memory],
    ["Grid, in threads", size(row, "grid_threads")],
    ["Block", size(row, "block")],
    ["Registers", row.registers],
    ["Shared memory", row.shared_bytes > 0 && format.bytes(row.shared_bytes)],
    ["Graph", row.graph_id],
    ["Process", `${row.pid} on ${row.host}`],
  ]);
}

/** @type {(other: Row, chosen: Chosen) => [string, Content][]} */
function counterpart(other, chosen) {
  const isLaunch = other.table === "api_calls";
  const [start, duration, lane] = [
    chosen.start + other.offset_ns,
    Math.max(0, other.duration_ns ?? 0),
    isLaunch ? other.tid : other.stream,
  ];
  const item = itemInUrl({ table: other.table, rank: chosen.rank, start, duration, lane });
  const [first, last] = [Math.min(start, chosen.start), Math.max(start + duration, chosen.start + chosen.duration)];
  const [from, to] = [first - 0.2 * (last - first), last + 0.2 * (last - first)].map(absolute);
  const name = h("a", { class: "cut", href: changed({ item, from, to }), title: other.name }, other.name);
  const wait = format.time(Math.max(0, isLaunch ? -other.offset_ns : other.offset_ns));
  return [
    [isLaunch ? "Launch" : "Its first kernel", name],
    ["From launch to start", wait],
  ];
}

/** @type {(site: Row, row: Row) => Content} */
function callSite(site, row) {
  const { file, line, source } = site;
  const frame = (/** @type {Row} */ it) =>
    h("li", { class: it.is_own ? null : "hint", title: it.file }, `${it.function} ${format.place(it)}`);
  const stack =
    site.stack.length > 0 && h("details", {}, h("summary", {}, "Stack"), h("ol", {}, site.stack.map(frame)));
  const figures = facts([
    [
      "Line",
      file && h("a", { href: link("code", { file, line }), title: file }, `${format.place(site)} in ${site.function}`),
    ],
    ["Module", site.module],
    ["Operator", site.operator],
    ["Phase", site.phase],
    ["Shapes", site.shapes],
    ["Types", site.dtypes],
    [
      "FLOPs",
      site.flops > 0 &&
        row.duration_ns > 0 &&
        `${format.count(site.flops)}, or ${format.flops((1e9 * site.flops) / row.duration_ns)}`,
    ],
  ]);
  const quote = source && part("Source", listing(source.lines, source.first, line), doubts(source.about));
  quote?.classList.add("wide");
  return [part("Call site", figures, stack), quote];
}

/** @type {(chosen: Chosen, signal: AbortSignal) => Promise<Content>} */
export async function detailsOf(chosen, signal) {
  const found = await get("item", { ...chosen, start: absolute(chosen.start) }, signal);
  if (!found) return empty("That row is not stored.");
  const { row, site, counters, collectives } = found;
  const kind = TITLES[/** @type {keyof typeof TITLES} */ (chosen.table)];
  const name = row.name ?? format.words(row.cause ?? "unknown");
  const collective = (/** @type {Row} */ it) =>
    facts([
      ["Operation", it.name],
      ["Size", format.bytes(it.bytes)],
      ["Communicator", it.communicator],
      ["Number", it.sequence],
    ]);
  const parts = [
    part("Figures", own(row, chosen, found.counterpart ? counterpart(found.counterpart, chosen) : [])),
    site && callSite(site, row),
    collectives.length > 0 && part("Collective", collectives.map(collective)),
    counters.length > 0 &&
      part("Counters", facts(counters.map((/** @type {Row} */ it) => [it.counter, it.value?.toLocaleString("en-US")]))),
  ];
  return [h("h2", {}, kind, h("span", { class: "cut", title: name }, name)), h("div", { class: "parts" }, ...parts)];
}
