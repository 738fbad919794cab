// The user's own queries, as `gputap query` runs them on this job.

import { download, post } from "./api.js";
import { button, card, empty, fill, h, hint, Pane } from "./dom.js";
import * as format from "./format.js";
import { selection, selectionValues } from "./job.js";
import { changed, go, record, route } from "./route.js";
import { table } from "./table.js";

/** @typedef {import("./api.js").Row} Row */

/** A longer query is not kept in the URL. */
const LONGEST_IN_URL = 20_000;

function examples() {
  const chosen = selection();
  const it = chosen && selectionValues(chosen);
  const where = it
    ? `\nWHERE start_ns >= ${it.from} AND start_ns < ${it.to} AND rank BETWEEN ${it.first_rank} AND ${it.last_rank}`
    : "";
  return {
    [it ? "Top kernels in the selection" : "Top kernels"]:
      `SELECT count(*) AS calls, sum(duration_ns) / 1e6 AS total_ms, name\nFROM kernels${where}\nGROUP BY name ORDER BY total_ms DESC LIMIT 20`,
    "Longest steps":
      "SELECT rank, step, duration_ns / 1e6 AS ms, busy_ns / 1e6 AS busy_ms\nFROM steps ORDER BY ms DESC NULLS LAST LIMIT 20",
    Tables: "SELECT table_name FROM information_schema.tables\nWHERE table_schema = 'public' ORDER BY table_name",
    Columns: "DESCRIBE kernels",
  };
}

/** @type {(sql: string, signal: AbortSignal) => Promise<import("./dom.js").Content>} */
async function result(sql, signal) {
  const began = performance.now();
  const { columns, rows, has_more: hasMore } = await post("sql", sql, signal);
  const number = (/** @type {string | null} */ text) =>
    text == null ? null : /^-?\d+$/.test(text) ? BigInt(text) : Number(text);
  /** @type {(column: Row, at: number) => import("./table.js").Column} */
  const column = ({ name, is_number: isNumber }, at) => ({
    title: name,
    value: (row) => (isNumber ? number(row[at]) : row[at]),
    show: (row) => (row[at] == null ? h("em", {}, "null") : h("span", { title: row[at] }, row[at])),
    kind: isNumber ? "number" : "text",
  });
  const size = hasMore
    ? `The first ${format.counted(rows.length, "row")}. The CSV has all`
    : format.counted(rows.length, "row");
  const title = [size, h("small", {}, `in ${format.time((performance.now() - began) * 1e6)}`)];
  return card(title, rows.length > 0 ? table(columns.map(column), rows, { shown: 200 }) : empty("No row matches."));
}

/** @type {import("./app.js").Opener} */
export function open(main, closed) {
  const [pane, saving] = [new Pane(closed, "result"), new Pane(closed)];
  const keydown = (/** @type {KeyboardEvent} */ event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && run();
  const editor = h("textarea", { "aria-label": "Query", rows: 7, spellcheck: "false", keydown });

  function run() {
    const sql = editor.value;
    record({ query: sql.length <= LONGEST_IN_URL ? sql : null });
    pane.load((signal) => result(sql, signal), "Running…");
  }
  async function save(/** @type {AbortSignal} */ signal) {
    await download("query.csv", "csv", {}, { method: "POST", body: editor.value, signal });
    return null;
  }
  function cancel() {
    if (pane.element.querySelector(".loading")) pane.show(empty("The query was cancelled."));
    saving.show(null);
  }
  function onRoute() {
    editor.value = route().get("query") ?? Object.values(examples())[0];
    if (route().has("query")) run();
    else pane.show(empty("Run a query to see its rows here."));
  }

  const example = (/** @type {[string, string]} */ [name, query]) => button(name, () => go(changed({ query })));
  const actions = h(
    "p",
    { class: "actions" },
    h("button", { type: "button", class: "main", click: run, title: "Ctrl+Enter" }, "Run"),
    button("Cancel", cancel),
    button("Save as CSV", () => saving.load(save, "Making the CSV…")),
    h("span", { class: "hint apart" }, "Examples:"),
    Object.entries(examples()).map(example),
  );
  const limits = hint("The tables hold this job's rows. A query may run for a minute, and changes nothing.");
  fill(main, h("div", { class: "page" }, card("Query", editor, actions, limits, saving.element), pane.element));
  onRoute();
  return { onRoute };
}
