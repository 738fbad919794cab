// What accounts for the difference between a step and a typical one, or between two jobs.

import { get } from "./api.js";
import { card, empty, facts, fill, h, hint, Pane } from "./dom.js";
import * as format from "./format.js";
import { job, relative, report, timelineAt } from "./job.js";
import { go, link, route } from "./route.js";
import { figure, label, table } from "./table.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {import("./dom.js").Content} Content */

const KINDS = { cause: "Why the GPU waited", line: "Lines", kernel: "Kernels", copy: "Copies", range: "Ranges" };

/** @type {(title: string, rows: Row[], sides: string[], name: (row: Row) => string) => HTMLElement | false} */
function changes(title, rows, [before, after], name) {
  const columns = [
    figure("Change", "change_ns", format.signedTime, true),
    figure(before, "before_ns", format.time),
    figure(after, "after_ns", format.time),
    label("Name", name),
  ];
  return rows.length > 0 && card(title, table(columns, rows));
}

/** @type {(kind: string, before: Row[], after: Row[]) => Row[]} */
function joined(kind, before, after) {
  /** @type {Map<string, Row>} */
  const all = new Map();
  for (const [key, rows] of Object.entries({ before_ns: before, after_ns: after })) {
    for (const row of rows.filter((row) => row.kind === kind)) {
      all.set(row.name, { before_ns: 0, after_ns: 0, ...all.get(row.name), ...row, [key]: row.total_ns });
    }
  }
  const rows = [...all.values()].map((row) => ({ ...row, change_ns: row.after_ns - row.before_ns }));
  return rows.sort((a, b) => Math.abs(b.change_ns) - Math.abs(a.change_ns));
}

/** @type {(rank: string, step: string, signal: AbortSignal) => Promise<Content>} */
async function twoSteps(rank, step, signal) {
  const { before, after } = await get("steps", { rank, step }, signal);
  const time = (/** @type {Row} */ { start_ns: start, duration_ns: duration }) =>
    h("a", { href: timelineAt(relative(start), duration, { rank }) }, format.time(duration));
  const tiles = /** @type {[string, Content][]} */ ([
    [`Step ${after.step.step}`, time(after.step)],
    [`A typical one: step ${before.step.step}`, time(before.step)],
    ["Change", format.signedTime(after.step.duration_ns - before.step.duration_ns)],
  ]);
  const isTraced = after.step.sampled !== false;
  const kinds = Object.entries(KINDS).filter(([kind]) => isTraced || kind === "cause" || kind === "range");
  const part = (/** @type {[string, string]} */ [kind, title]) =>
    changes(
      title,
      joined(kind, before.rows, after.rows),
      ["Typical", `Step ${step}`],
      (row) => row.short_name ?? row.name,
    );
  return [
    facts(tiles, "tiles"),
    !isTraced && h("p", { class: "notice" }, "This step was not sampled, so its kernels are unknown."),
    h("div", { class: "cards" }, kinds.map(part)),
  ];
}

/** @type {(input: string | null, baseline: string, signal: AbortSignal) => Promise<Content>} */
async function twoJobs(input, baseline, signal) {
  const { before, after, change, noise, lines, kernels, ranges } = await get("diff", { input, baseline }, signal);
  const certainty =
    noise == null
      ? "too few steps to tell the noise"
      : `${Math.abs(change) > noise ? "beyond" : "within"} the noise of ${format.percent(noise)}`;
  const verdict = `${format.percent(Math.abs(change))} ${change < 0 ? "faster" : "slower"}`;
  const median = (/** @type {Row} */ it) =>
    it.steps > 0 && [format.time(it.step_ns), h("small", {}, `GPU busy for ${format.time(it.busy_ns)}`)];
  const tiles = /** @type {[string, Content][]} */ ([
    ["This job's median step", median(after)],
    ["The baseline's", median(before)],
    ["This job is", change != null && [verdict, h("small", {}, certainty)]],
  ]);
  const doubts = [
    change == null
      ? "Neither job has steps, so the times are those of a whole process."
      : "The times below are for one step.",
    (before.estimated || after.estimated) && "Kernels and lines are estimates from samples.",
    (before.complete === false || after.complete === false) && "Some data is missing.",
  ];
  const sides = ["Baseline", "This job"];
  const cards = [
    changes("Lines", lines, sides, (row) => `${format.place(row)} in ${row.function}${row.is_gone ? " (gone)" : ""}`),
    changes("Kernels and copies", kernels, sides, (row) => row.short_name),
    changes("Ranges", ranges, sides, (row) => row.name),
  ];
  const parts = cards.some(Boolean) ? h("div", { class: "cards" }, cards) : empty("No kernel, line or range differs.");
  return [facts(tiles, "tiles"), hint(doubts.filter(Boolean).join(" ")), parts];
}

/** @type {(label: string, submit: () => void, ...fields: Content[]) => HTMLElement} */
function form(label, submit, ...fields) {
  const listener = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { class: "actions", submit: listener }, ...fields, h("button", { class: "main" }, label));
}

/** @param {AbortSignal} signal */
async function jobChoice(signal) {
  const all = /** @type {Row[]} */ (await get("jobs", {}, signal));
  if (all.length === 0)
    return hint("There is no other job here. Give another folder or file with ", h("code", {}, "--compare"), ".");
  const isChosen = (/** @type {Row} */ it) =>
    it.job === route().get("baseline") && String(it.input) === route().get("input");
  const choice = h(
    "select",
    {},
    all.map((it) => h("option", { selected: isChosen(it) }, it.label)),
  );
  const submit = () =>
    go(link("compare", { input: all[choice.selectedIndex].input, baseline: all[choice.selectedIndex].job }));
  return form("Compare jobs", submit, h("label", {}, "Baseline", choice));
}

async function slowStepLinks() {
  const steps = /** @type {Row[]} */ ((await report()).slow_steps);
  const one = (/** @type {Row} */ { rank, step, duration_ns: ns }) =>
    h("a", { href: link("compare", { rank, step }) }, `${step} (${format.time(ns)})`);
  return steps.length > 0
    ? h("p", { class: "actions hint" }, "Slow steps:", steps.map(one))
    : hint("No step was slow.");
}

/** @type {import("./app.js").Opener} */
export function open(main, closed) {
  const [result, jobs, slow] = [new Pane(closed, "report"), new Pane(closed), new Pane(closed)];
  const [rank, step] = [0, 0].map(() => h("input", { type: "number", min: 0, required: true }));
  const submit = () => go(link("compare", { rank: rank.value, step: step.value }));
  const steps = form("Compare steps", submit, h("label", {}, "Step", step), h("label", {}, "Rank", rank));
  const choices = [card("A step with a typical one", steps, slow.element), card("This job with another", jobs.element)];
  fill(main, h("div", { class: "page" }, h("div", { class: "cards" }, choices), result.element));
  jobs.load(jobChoice);
  slow.load(slowStepLinks, "Finding the slow steps…");

  function onRoute() {
    const [values, baseline] = [route(), route().get("baseline")];
    [rank.value, step.value] = [values.get("rank") ?? String(job.ranks[0] ?? 0), values.get("step") ?? ""];
    if (baseline != null)
      result.load((signal) => twoJobs(values.get("input"), baseline, signal), "Comparing the jobs…");
    else if (step.value)
      result.load((signal) => twoSteps(rank.value || "0", step.value, signal), "Comparing the steps…");
    else result.show(empty("Choose a step or a job above."));
  }
  onRoute();
  return { onRoute, onData: () => slow.refresh() };
}
