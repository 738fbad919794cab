// The view lives in the URL's fragment, as `#page?name=value`, so that Back works and a link can be shared.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Values */

export const routeChanges = new EventTarget();

export const pageName = () => location.hash.slice(1).split("?")[0] || "overview";

export const route = () => new URLSearchParams(location.hash.split("?").slice(1).join("?"));

/**
 * A link to a page of the same job.
 * @type {(page: string, values?: Values) => string}
 */
export function link(page, values = {}) {
  const pairs = Object.entries({ job: route().get("job"), ...values }).filter(([, it]) => it != null && it !== "");
  const query = new URLSearchParams(pairs.map(([name, value]) => [name, String(value)])).toString();
  return `#${page}${query && "?"}${query.replaceAll("%2C", ",")}`;
}

/**
 * A link to the present view, with some values changed.
 * @param {Values} values
 */
export const changed = (values) => link(pageName(), { ...Object.fromEntries(route()), ...values });

/** @param {string} href */
export function go(href) {
  if (href !== location.hash) history.pushState(null, "", href);
  routeChanges.dispatchEvent(new Event("change"));
}

/**
 * Records what a page already shows. Gestures that follow each other are one step for Back.
 * @param {Values} values
 */
export function record(values) {
  const href = changed(values);
  if (href !== location.hash) history[history.state === "gesture" ? "replaceState" : "pushState"]("gesture", "", href);
  routeChanges.dispatchEvent(new Event("record"));
}

addEventListener("popstate", () => routeChanges.dispatchEvent(new Event("change")));
