// The report's findings and slow steps, each with a way to its place on the timeline.

import { get } from "./api.js";
import { button, card, empty, failed, h } from "./dom.js";
import * as format from "./format.js";
import { job, relative, timelineAt } from "./job.js";
import { go, link } from "./route.js";
import { figure, label, table } from "./table.js";

/** @typedef {import("./api.js").Row} Row */

/** Only the whole run shows these. */
const TRENDS = ["memory_growth", "steps_slowing", "throttled"];
/** These are about the work of a line, and not about a wait. */
const ABOUT_KERNELS = ["small_kernels", "slow_matmul"];

/** @param {Row} step */
const stepLink = (step) => timelineAt(relative(step.start_ns), step.duration_ns, { rank: step.rank });

/** @type {(finding: Row, report: Row) => Promise<string>} */
async function placeOf(finding, report) {
  const { id, file, line } = finding;
  const [hang, failure] = [report.hangs[0], report.failed_allocations[0]];
  const lead = 3 * (report.steps.p50_ns ?? 1e9);
  if (id === "slow_step" && report.slow_steps[0]) return stepLink(report.slow_steps[0]);
  if (id === "out_of_memory") return timelineAt(relative(failure.start_ns) - lead, lead, { rank: failure.rank });
  if (id === "hang") {
    const rank = hang.missing_ranks[0] ?? hang.silent_ranks[0] ?? hang.waiting_ranks[0];
    return timelineAt(relative(hang.start_ns) - lead, hang.noticed_ns - hang.start_ns + lead, { rank });
  }
  const rank = finding.rank ?? (id === "late_rank" ? report.late_ranks[0]?.rank : null) ?? job.ranks[0];
  const found = TRENDS.includes(id) ? null : await get("place", { id, rank, file, line });
  const search = ABOUT_KERNELS.includes(id) ? format.place(finding) : null;
  if (!found) return timelineAt(job.first, job.last - job.first, { rank, search });
  return timelineAt(relative(found.start_ns), found.duration_ns, { rank, search });
}

/** @param {string} text What is between backticks is code. */
const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @param {Row} report */
export function findings(report) {
  /** @param {Row} finding */
  function one(finding) {
    const { file, line, share } = finding;
    const show = () => placeOf(finding, report).then(go, (error) => ways.append(failed(error)));
    const code = file && h("a", { href: link("code", { file, line }) }, format.place(finding));
    const ways = h("p", { class: "actions" }, button("Show on the timeline", show), code);
    return h(
      "article",
      { class: share == null ? "finding grave" : "finding" },
      h(
        "h3",
        {},
        h("span", {}, prose(finding.title)),
        share != null && h("b", {}, `${format.percent(share)} of the time`),
      ),
      h("p", {}, prose(finding.evidence)),
      h("p", { class: "hint" }, "Try: ", prose(finding.advice)),
      ways,
    );
  }
  return card(
    "Findings",
    report.findings.length ? h("div", { class: "findings" }, report.findings.map(one)) : empty("Nothing stands out."),
  );
}

/** @param {Row} report */
export function slowSteps({ slow_steps: steps }) {
  const compare = (/** @type {Row} */ { rank, step }) => h("a", { href: link("compare", { rank, step }) }, "Compare");
  const columns = [
    { ...figure("Step", "step", String), show: (/** @type {Row} */ it) => h("a", { href: stepLink(it) }, it.step) },
    figure("Rank", "rank", String),
    figure("Time", "duration_ns", format.time, true),
    label("What was different", (step) => step.different.join("; ")),
    { title: "With a typical one", value: () => null, show: compare },
  ];
  return steps.length > 0 && card("Slow steps", table(columns, steps));
}
