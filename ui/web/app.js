// The frame around the pages: the tabs, the job, and keeping up with a job that is running.

import { get } from "./api.js";
import * as code from "./code.js";
import * as compare from "./compare.js";
import { button, failed, fill, h, hideTip, loading } from "./dom.js";
import { adopt, job } from "./job.js";
import * as overview from "./overview.js";
import { go, link, pageName, route, routeChanges } from "./route.js";
import * as sql from "./sql.js";
import { isDark, themeChanges, toggleTheme } from "./theme.js";
import * as timeline from "./timeline/page.js";

/** @typedef {{ onRoute: () => void, onData?: () => void, onTheme?: () => void }} Page */
/** @typedef {(main: HTMLElement, closed: AbortSignal) => Page} Opener */

/** @type {Map<string, { title: string, open: Opener }>} */
const PAGES = new Map([
  ["overview", { title: "Overview", open: overview.open }],
  ["timeline", { title: "Timeline", open: timeline.open }],
  ["code", { title: "Code", open: code.open }],
  ["compare", { title: "Compare", open: compare.open }],
  ["sql", { title: "SQL", open: sql.open }],
]);
const POLL_MS = { reading: 200, usual: 1500 };

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const tabs = [...PAGES].map(([name, { title }]) => h("a", { "data-page": name }, title));
const [jobs, status] = [h("span", { class: "job" }), h("span", { class: "status", role: "status" })];
const theme = button("", toggleTheme);
/** @type {Map<string, import("./route.js").Values>} What each page last showed. */
const lastViews = new Map();
/** @type {{ name: string, page: Page, closed: AbortController } | null} */
let shown = null;
let [chosenJob, polling, timer] = [route().get("job"), new AbortController(), 0];

const currentName = () => (PAGES.has(pageName()) ? pageName() : "overview");

function showTabs() {
  lastViews.set(currentName(), Object.fromEntries(route()));
  for (const tab of tabs) {
    const name = tab.dataset.page ?? "";
    tab.href = link(name, { ...lastViews.get(name), selection: route().get("selection") });
    tab.ariaCurrent = name === currentName() ? "page" : null;
  }
  document.title = [PAGES.get(currentName())?.title, job.state.job, "gputap"].filter(Boolean).join(" · ");
}

function showJobs() {
  const { job: own, jobs: all = [], inputs, is_converted: isConverted } = job.state;
  const option = (/** @type {string} */ id) => h("option", { value: id, selected: id === own }, id);
  const change = () => go(link(currentName(), { job: choice.value }));
  const choice = h("select", { "aria-label": "Job", change }, [...new Set([...all, own])].map(option));
  fill(
    jobs,
    h("span", { title: inputs.join(" ") }, inputs.join(" ")),
    own != null && !isConverted && (all.length > 1 ? choice : h("b", {}, own)),
  );
}

/** @param {import("./dom.js").Content} content */
function closePage(content) {
  shown?.closed.abort();
  shown = null;
  fill(main, content);
}

function showPage() {
  hideTip();
  const name = currentName();
  if (job.state.job == null) {
    const command = h("code", {}, `gputap run -d ${job.state.inputs[0]} -- python train.py`);
    const advice = h("p", {}, "Profile one with ", command, ". This page shows it as soon as it begins.");
    closePage(h("div", { class: "state empty whole" }, h("h2", {}, "There is no job here yet"), advice));
  } else if (shown?.name === name) {
    shown.page.onRoute();
  } else {
    closePage(null);
    const closed = new AbortController();
    shown = { name, page: /** @type {{ open: Opener }} */ (PAGES.get(name)).open(main, closed.signal), closed };
  }
}

async function poll() {
  clearTimeout(timer);
  polling.abort();
  polling = new AbortController();
  const [{ signal }, before] = [polling, job.state];
  try {
    adopt(await get("state", {}, signal));
  } catch (error) {
    if (signal.aborted) return;
    status.className = "status grave";
    fill(status, h("span", { title: String(error) }, "Not connected"), button("Try again", poll));
    if (!shown) fill(main, failed(error, poll));
    return;
  }
  const { version, progress, trouble, is_running: isRunning } = job.state;
  const text = trouble
    ? "Cannot update"
    : progress < 1
      ? `Reading ${Math.round(100 * progress)}%`
      : isRunning && "Running";
  status.className = `status ${trouble ? "grave" : "live"}`;
  if (status.textContent !== (text || "")) fill(status, text && h("span", { title: trouble }, text));
  if (String([before.job, before.jobs, before.inputs]) !== String([job.state.job, job.state.jobs, job.state.inputs]))
    showJobs();
  if (before.job !== job.state.job) closePage(null);
  if (!shown) showPage();
  else if (before.version !== version || before.progress !== progress) shown.page.onData?.();
  showTabs();
  const wait = progress < 1 ? POLL_MS.reading : POLL_MS.usual;
  if (!document.hidden) timer = setTimeout(poll, wait);
}

function showTheme() {
  theme.textContent = isDark() ? "Light" : "Dark";
  theme.ariaLabel = `${theme.textContent} theme`;
  shown?.page.onTheme?.();
}

routeChanges.addEventListener("record", showTabs);
routeChanges.addEventListener("change", () => {
  if (chosenJob !== route().get("job")) {
    [chosenJob, job.state] = [route().get("job"), {}];
    lastViews.clear();
    closePage(loading());
    poll();
  } else if (job.state.inputs) {
    showPage();
  }
  showTabs();
});
themeChanges.addEventListener("change", showTheme);
document.addEventListener("visibilitychange", () => document.hidden || poll());

const brand = h("h1", {}, h("img", { src: new URL("icon.svg", import.meta.url).href, alt: "" }), "gputap");
fill(
  /** @type {Element} */ (document.querySelector("header")),
  brand,
  h("nav", { "aria-label": "Views" }, tabs),
  jobs,
  status,
  theme,
);
showTheme();
showTabs();
poll();
