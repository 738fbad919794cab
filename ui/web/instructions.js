// PC samples and thread traces, by instruction.

import * as format from "./format.js";
import { figure, label } from "./table.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {import("./table.js").Column} Column */

/** @param {(row: Row) => string | null} toSource */
function whereabouts(toSource) {
  return [
    figure("Offset", "offset", (offset) => (offset == null ? "" : `0x${offset.toString(16)}`)),
    { ...label("Instruction", (row) => row.instruction ?? ""), kind: "name code" },
    label("Line", format.place, toSource),
    label("Kernel", (row) => row.kernel ?? ""),
  ];
}

/** @type {(toSource: (row: Row) => string | null) => Column[]} */
export const sampleColumns = (toSource) => [
  figure("Samples", "samples", format.count, true),
  figure("Share", "share", format.percent),
  { title: "Stalled by", value: (row) => row.stall_reason },
  ...whereabouts(toSource),
];

/** @type {(toSource: (row: Row) => string | null) => Column[]} */
export const traceColumns = (toSource) => [
  figure("Cycles", "latency", format.count, true),
  figure("Stalled", "stall", format.count),
  figure("Hits", "hits", format.count),
  ...whereabouts(toSource),
];
