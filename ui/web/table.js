// A table that can be sorted by any column.

import { button, fill, h } from "./dom.js";

/** @typedef {import("./api.js").Row} Row */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => string | number | bigint | null | undefined} value What it is sorted by.
 * @property {(row: Row) => import("./dom.js").Content} [show] By default the value.
 * @property {string} [kind] `number`, or `name` for a column that takes the room that is left.
 * @property {boolean} [hasBar]
 */
/** @typedef {{ sort?: string | null, onSort?: (sort: string) => void, shown?: number }} Options `-time` sorts downwards. */

/** @type {(title: string, key: string, format: (value: any) => string, hasBar?: boolean) => Column} */
export const figure = (title, key, format, hasBar = false) => ({
  title,
  value: (row) => row[key],
  show: (row) => format(row[key]),
  kind: "number",
  hasBar,
});

/** @type {(title: string, value: (row: Row) => string, href?: (row: Row) => string | null) => Column} */
export const label = (title, value, href) => ({
  title,
  value,
  show: (row) => h(href?.(row) ? "a" : "span", { href: href?.(row), title: row.name ?? value(row) }, value(row)),
  kind: "name",
});

/** @type {(rows: Row[], column: Column | undefined, isDown: boolean) => Row[]} */
function sorted(rows, column, isDown) {
  if (!column) return rows;
  return rows.toSorted((first, second) => {
    const [a, b] = [column.value(first), column.value(second)];
    if (a == null || b == null) return Number(a == null) - Number(b == null);
    return (Number(a > b) - Number(a < b)) * (isDown ? -1 : 1);
  });
}

/** @type {(columns: Column[], rows: Row[], options?: Options) => HTMLElement} */
export function table(columns, rows, { sort, onSort, shown = 10 } = {}) {
  const [body, more] = [h("tbody"), h("div", { class: "more" })];
  const largest = columns.map((it) =>
    it.hasBar ? Math.max(...rows.map((row) => Math.abs(Number(it.value(row))))) : 0,
  );

  /** @type {(row: Row, column: Column, at: number) => HTMLElement} */
  function cell(row, column, at) {
    const [value, content] = [column.value(row), column.show ? column.show(row) : String(column.value(row) ?? "")];
    const width = `${(100 * Math.abs(Number(value))) / (largest[at] || 1)}%`;
    const bar = column.hasBar && h("i", { class: Number(value) < 0 ? "less" : null, style: { width } });
    return h("td", { class: `${column.kind ?? ""}${bar ? " bar" : ""}` }, bar, content);
  }

  const heads = columns.map(({ title, kind }) => {
    const choose = () => {
      const usual = kind === "number" ? `-${title}` : title;
      sort = sort === usual ? (kind === "number" ? title : `-${title}`) : usual;
      draw();
      onSort?.(sort);
    };
    return h("th", { class: kind, scope: "col" }, button(title, choose));
  });

  function draw() {
    const at = columns.findIndex(({ title }) => sort === title || sort === `-${title}`);
    const isDown = sort !== columns[at]?.title;
    for (const head of heads) head.ariaSort = head === heads[at] ? (isDown ? "descending" : "ascending") : null;
    const line = (/** @type {Row} */ row) => columns.map((column, at) => cell(row, column, at));
    const lines = sorted(rows, columns[at], isDown).slice(0, shown);
    fill(
      body,
      lines.map((row) => h("tr", {}, line(row))),
    );
    const showAll = () => {
      shown = rows.length;
      draw();
    };
    fill(more, rows.length > shown && button(`Show all ${rows.length}`, showAll));
  }

  draw();
  return h("div", { class: "table" }, h("table", {}, h("thead", {}, h("tr", {}, heads)), body), more);
}
