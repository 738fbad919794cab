// Builds elements. Text only ever goes into text nodes, so no name from a profile can become markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Content */

/** @param {Content[]} content */
function nodes(content) {
  const all = /** @type {Leaf[]} */ (content.flat(2));
  return all.filter((it) => it != null && it !== false).map((it) => (it instanceof Node ? it : String(it)));
}

/**
 * A property that is a function is a listener, and `style` is an object.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {Content[]} content
 */
export function h(tag, properties = {}, ...content) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "function") element.addEventListener(name, /** @type {EventListener} */ (value));
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(content));
  return element;
}

/** @type {(element: Element, ...content: Content[]) => void} */
export const fill = (element, ...content) => element.replaceChildren(...nodes(content));

/** @type {(title: Content, ...content: Content[]) => HTMLElement} */
export const card = (title, ...content) => h("section", { class: "card" }, h("h2", {}, title), ...content);

/** @type {(...content: Content[]) => HTMLElement} */
export const hint = (...content) => h("p", { class: "hint" }, ...content);

/** @type {(...content: Content[]) => HTMLElement} */
export const empty = (...content) => h("p", { class: "state empty" }, ...content);

/** @type {(text?: string) => HTMLElement} */
export const loading = (text = "Loading…") => h("p", { class: "state loading", role: "status" }, text);

/** @type {(label: string, click: () => void, title?: string) => HTMLButtonElement} */
export const button = (label, click, title) => h("button", { type: "button", click, title }, label);

/** @type {(error: unknown, retry?: () => void) => HTMLElement} */
export function failed(error, retry) {
  const text = error instanceof Error ? error.message : String(error);
  return h("p", { class: "state failed", role: "alert" }, h("span", {}, text), retry && button("Try again", retry));
}

/**
 * Names and values. A pair with no value is left out.
 * @param {[string, Content][]} pairs
 */
export function facts(pairs, kind = "facts") {
  const shown = pairs.filter(([, value]) => value != null && value !== false && value !== "");
  const pair = (/** @type {[string, Content]} */ [name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: kind }, shown.map(pair));
}

/** An element that shows the outcome of the latest of its loads. */
export class Pane {
  #request = new AbortController();
  #isLoading = false;
  #isStale = false;
  /** @type {(signal: AbortSignal) => Promise<Content>} */
  #load = async () => null;

  /** @param {AbortSignal} closed Ends the pane's request when its page is left. */
  constructor(closed, kind = "") {
    this.element = h("div", { class: kind });
    closed.addEventListener("abort", () => this.#request.abort());
  }

  /** @param {(signal: AbortSignal) => Promise<Content>} load */
  load(load, text = "Loading…") {
    this.#load = load;
    fill(this.element, loading(text));
    this.#run();
  }

  /** Loads again, and keeps what is shown until then. A load that is under way is finished first. */
  refresh() {
    if (this.#isLoading) this.#isStale = true;
    else this.#run();
  }

  /** @param {Content} content */
  show(content) {
    this.#load = async () => content;
    this.#run();
  }

  async #run() {
    this.#request.abort();
    this.#request = new AbortController();
    const { signal } = this.#request;
    [this.#isLoading, this.#isStale] = [true, false];
    const content = await this.#load(signal).catch((error) => failed(error, () => this.load(this.#load)));
    if (signal.aborted) return;
    fill(this.element, content);
    this.#isLoading = false;
    if (this.#isStale) this.#run();
  }
}

const tip = h("div", { class: "tooltip", role: "tooltip", hidden: true });

/** @type {(event: MouseEvent, ...lines: Leaf[]) => void} */
export function showTip(event, ...lines) {
  const shown = nodes(lines).map((line) => h("div", {}, line));
  fill(tip, shown);
  document.body.append(tip);
  tip.hidden = shown.length === 0;
  const isAbove = event.clientY + tip.offsetHeight + 24 > innerHeight;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${isAbove ? event.clientY - tip.offsetHeight - 10 : event.clientY + 16}px`;
}

export function hideTip() {
  tip.hidden = true;
}
