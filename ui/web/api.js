// Asks the server.

import { h } from "./dom.js";
import { route } from "./route.js";

/** @typedef {Record<string, any>} Row A row of a query, whose SQL declares its columns. */
/** @typedef {import("./route.js").Values} Values */

/** @type {(path: string, values: Values, options: RequestInit) => Promise<Response>} */
async function request(path, values, options) {
  const url = new URL(`api/${path}`, import.meta.url);
  for (const [name, value] of Object.entries({ job: route().get("job"), ...values })) {
    if (value != null) url.searchParams.set(name, String(value));
  }
  const response = await fetch(url, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("gputap does not answer. Is `gputap ui` still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @type {(response: Response) => Promise<any>} */
async function answerIn(response) {
  const answer = await response.json();
  if (answer?.error) throw new Error(answer.error);
  return answer;
}

/** @type {(path: string, values?: Values, signal?: AbortSignal) => Promise<any>} */
export const get = async (path, values = {}, signal) => answerIn(await request(path, values, { signal }));

/** @type {(path: string, body: string, signal: AbortSignal) => Promise<any>} */
export const post = async (path, body, signal) => answerIn(await request(path, {}, { method: "POST", body, signal }));

/** @type {(name: string, path: string, values: Values, options: RequestInit) => Promise<void>} */
export async function download(name, path, values, options) {
  const response = await request(path, values, options);
  if (response.headers.get("content-type") === "application/json") await answerIn(response);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
