// The totals of the selection, and what can be done with it.

import { download, get } from "../api.js";
import { button, empty, facts, h, hint, Pane } from "../dom.js";
import * as format from "../format.js";
import { job, selectionInUrl, selectionValues } from "../job.js";
import { link } from "../route.js";
import { figure, label, table } from "../table.js";
import { part } from "./details.js";

/** @typedef {import("../api.js").Row} Row */

const KINDS = {
  kernel: "Kernels",
  line: "Lines",
  cause: "Why the GPU waited, in the steps that begin here",
  range: "Ranges",
  copy: "Copies",
};

/** @type {(selection: import("../job.js").Selection, step: string | null, signal: AbortSignal) => Promise<import("../dom.js").Content>} */
export async function totalsOf(selection, step, signal) {
  const [{ from, to, firstRank, lastRank }, values] = [selection, selectionValues(selection)];
  const { rows, from_detail: isFromDetail } = await get("totals", values, signal);
  const of = (/** @type {string} */ kind) => /** @type {Row[]} */ (rows).filter((row) => row.kind === kind);
  const all = (/** @type {string} */ kind) =>
    of(kind)[0] && `${format.count(of(kind)[0].all_calls)} in ${format.time(of(kind)[0].all_ns)}`;
  const figures = facts([
    ["Start", format.clock(from - job.first, (to - from) / 1e3)],
    ["Length", format.time(to - from)],
    ["Steps", all("step")],
    ["Kernels", all("kernel")],
    ["Copies", all("copy")],
  ]);
  const method = hint(
    isFromDetail
      ? "Whatever was traced and begins in the selection counts in full."
      : "It is added up from windows of about ten seconds.",
  );
  const one = (/** @type {[string, string]} */ [kind, title]) => {
    const calls = kind === "cause" ? [] : [figure("Calls", "calls", format.count)];
    const columns = [
      figure("Time", "total_ns", format.time, true),
      ...calls,
      label("Name", (row) => row.short_name ?? row.name),
    ];
    return of(kind).length > 0 && part(title, table(columns, of(kind), { shown: 6 }));
  };

  const saving = new Pane(signal);
  async function save(/** @type {AbortSignal} */ signal) {
    await download("selection.pftrace", "perfetto", values, { signal });
    return null;
  }
  const actions = h(
    "span",
    { class: "actions" },
    h("a", { href: link("code", { selection: selectionInUrl(selection) }) }, "Show its code"),
    step != null && h("a", { href: link("compare", { rank: firstRank, step }) }, "Compare with a typical step"),
    button("Save for Perfetto", () => saving.load(save, "Writing the trace…")),
  );
  const title = h(
    "h2",
    {},
    step == null ? "Selection" : `Step ${step}`,
    h("span", {}, format.ranks(firstRank, lastRank)),
    actions,
  );
  const parts = rows.length > 0 ? Object.entries(KINDS).map(one) : empty("Nothing begins in the selection.");
  return [title, saving.element, h("div", { class: "parts" }, part("Totals", figures, method), parts)];
}
