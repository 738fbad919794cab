// The timeline's page. It ties the URL, the view, the canvas and the panel below it together.

import { get } from "../api.js";
import { legend } from "../charts.js";
import { button, empty, facts, failed, fill, h, Pane } from "../dom.js";
import * as format from "../format.js";
import { absolute, job, relative, selection, selectionInUrl } from "../job.js";
import { changed, go, record, route } from "../route.js";
import { detailsOf, itemInUrl } from "./details.js";
import { draw } from "./draw.js";
import { listen } from "./input.js";
import { AXIS_HEIGHT, LABEL_WIDTH, Layout, MOST_OPEN } from "./layout.js";
import { totalsOf } from "./totals.js";
import { Pictures, View } from "./view.js";

/** @typedef {import("./draw.js").Chosen} Chosen */
/** @typedef {import("../route.js").Values} Values */

/** The view goes into the URL once it has rested for this long. */
const REST_MS = 250;
const MOST_RANKS = 128;
/** @type {[string, string][]} */
const HELP = [
  ["Zoom", "Wheel, pinch, or W and S"],
  ["Pan", "Drag, swipe, or A and D"],
  ["Scroll the ranks", "Drag, or the wheel over their names"],
  ["Select", "Drag with Shift, or on the times for all ranks. V selects the view"],
  ["Go from box to box", "The arrows. Enter opens or closes a rank"],
  ["Zoom to what is chosen", "F. 0 shows the whole run"],
  ["Search", "/, and then Enter or Shift+Enter"],
];

/** @type {[string, string][]} */
const LEGEND = [
  ["Compute", "compute"],
  ["Communication", "communication"],
  ["Copy", "copy"],
  ["Idle", "idle"],
  ["Not traced", "untraced"],
  ["Lost", "lost"],
];

/** @returns {Chosen | null} */
function chosenInUrl() {
  const [table, rank, start, duration, lane] = (route().get("item") ?? "").split(",");
  const chosen = { table, rank: Number(rank), start: relative(start), duration: Number(duration), lane: lane || null };
  return [chosen.rank, chosen.start, chosen.duration].every(Number.isFinite) ? chosen : null;
}

class Timeline {
  /** @type {import("./draw.js").Scene} */
  scene = {
    view: new View(),
    layout: new Layout(),
    picture: null,
    scroll: 0,
    isSearching: false,
    chosen: null,
    selection: null,
    focus: undefined,
  };
  canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": "Timeline. The button Keys lists its keys." });
  spacer = h("div");
  scroller = h("div", { class: "tracks", scroll: () => this.moved() }, this.canvas, this.spacer);
  search = h("input", { type: "search", placeholder: "Kernel, range, module or line", "aria-label": "Search" });
  notice = h("span", { class: "hint", role: "status" });
  trouble = h("div");
  pictures = new Pictures(() => this.onPicture());
  finding = new AbortController();
  frame = 0;
  lastFrame = 0;
  resting = 0;
  shownInPanel = "";
  /** Whether the focus is yet to go to the track of what a link or a search has chosen. */
  followsChosen = false;

  /** @param {AbortSignal} closed */
  constructor(closed) {
    this.closed = closed;
    this.details = new Pane(closed);
    const close = h(
      "button",
      { type: "button", class: "close", "aria-label": "Close", click: () => this.choose(null) },
      "×",
    );
    this.panel = h(
      "aside",
      { class: "panel", "aria-label": "Details", "aria-live": "polite", hidden: true },
      close,
      this.details.element,
    );
    const shortcuts = {
      "/": () => this.search.focus(),
      0: () => this.show(job.first, job.last - job.first, 0.01),
      f: () => this.fit(),
      v: () => this.selectView(),
      Escape: () => this.choose(null),
    };
    const { canvas, scroller, scene } = this;
    const actions = {
      moved: this.moved.bind(this),
      choose: this.choose.bind(this),
      select: this.select.bind(this),
      toggle: this.toggle.bind(this),
    };
    this.moveByKeys = listen({ canvas, scroller, scene, shortcuts, ...actions }, closed);
    const sizes = new ResizeObserver(() => this.resize());
    sizes.observe(scroller);
    closed.addEventListener("abort", () => {
      sizes.disconnect();
      this.pictures.close();
      this.finding.abort();
      cancelAnimationFrame(this.frame);
      clearTimeout(this.resting);
    });
    this.element = h("div", { class: "timeline" }, this.toolbar(shortcuts), this.trouble, scroller, this.panel);
  }

  /** @param {Record<string, () => void>} shortcuts */
  toolbar(shortcuts) {
    this.search.addEventListener("input", () => this.moved());
    this.search.addEventListener("keydown", (event) => event.key === "Enter" && this.find(event.shiftKey));
    const zoom = (/** @type {number} */ factor) => () => {
      this.scene.view.zoom(factor, 0.5);
      this.moved();
    };
    const change = () => this.commit({ rank: rank.value, open: null });
    const rank = h("input", { type: "number", min: 0, placeholder: "Go to rank", "aria-label": "Go to rank", change });
    const keys = h("div", { id: "keys", popover: true }, facts(HELP));
    return h(
      "div",
      { class: "toolbar" },
      h(
        "span",
        { class: "group" },
        this.search,
        button("Previous", () => this.find(true), "Shift+Enter"),
        button("Next", () => this.find(false), "Enter"),
      ),
      h(
        "span",
        { class: "group" },
        Object.assign(button("+", zoom(0.4), "Zoom in: W"), { ariaLabel: "Zoom in" }),
        Object.assign(button("−", zoom(2.5), "Zoom out: S"), { ariaLabel: "Zoom out" }),
        button("Whole run", shortcuts[0], "0"),
      ),
      button("Select the view", shortcuts.v, "V"),
      job.ranks.length > 1 && rank,
      h("button", { type: "button", popovertarget: "keys" }, "Keys"),
      keys,
      this.notice,
      legend(LEGEND),
    );
  }

  resize() {
    this.canvas.style.height = `${this.scroller.clientHeight}px`;
    this.spacer.style.height = `${Math.max(0, this.scene.layout.height + AXIS_HEIGHT + 8 - this.scroller.clientHeight)}px`;
    this.redraw();
  }

  /** Lays the tracks out again, and keeps the focus on its track. @param {() => void} change */
  rearrange(change) {
    const { focus, layout } = this.scene;
    change();
    const ofRank = layout.tracks.filter((track) => track.rank === focus?.rank);
    this.scene.focus = ofRank.find((track) => track.label === focus?.label) ?? ofRank[0];
    this.resize();
  }

  onPicture() {
    const { latest, error } = this.pictures;
    if (latest && latest !== this.scene.picture) this.rearrange(() => this.scene.layout.learn(latest));
    this.scene.picture = latest;
    const { chosen, layout } = this.scene;
    const holdsIt = (/** @type {import("./layout.js").Track} */ track) =>
      track.rank === chosen?.rank && track.lane?.table === chosen.table && track.lane.id === chosen.lane;
    if (this.followsChosen && layout.tracks.some(holdsIt)) {
      [this.scene.focus, this.followsChosen] = [layout.tracks.find(holdsIt), false];
    }
    const problem = error ?? latest?.trouble;
    fill(this.trouble, problem != null && failed(problem, () => this.pictures.refresh()));
    this.redraw();
  }

  redraw() {
    if (!this.closed.aborted) this.frame ||= requestAnimationFrame((now) => this.onFrame(now));
  }

  /** @param {number} now */
  onFrame(now) {
    const { scene, canvas } = this;
    const elapsed = this.lastFrame ? Math.min(50, now - this.lastFrame) : 16;
    const isHeld = this.moveByKeys(elapsed);
    const isMoving = scene.view.glide(elapsed) || isHeld;
    [this.frame, this.lastFrame] = [0, isMoving ? now : 0];
    [scene.scroll, scene.isSearching] = [this.scroller.scrollTop, this.search.value.trim() !== ""];
    const ranks = [
      ...new Set(scene.layout.between(scene.scroll - 50, scene.scroll + canvas.clientHeight + 50).map((it) => it.rank)),
    ].slice(0, MOST_RANKS);
    const open = ranks.filter((rank) => scene.layout.open.includes(rank)).join();
    this.pictures.want(scene.view.target, canvas.clientWidth - LABEL_WIDTH, {
      ranks: ranks.join(),
      open,
      search: this.search.value,
    });
    draw(canvas, scene);
    this.scroller.ariaBusy = String(isMoving || this.pictures.isBusy);
    if (isHeld) this.moved();
    else if (isMoving) this.redraw();
  }

  /** @returns {Values} */
  viewValues() {
    const { view, layout } = this.scene;
    const top =
      this.scroller.scrollTop > 0
        ? layout.between(this.scroller.scrollTop + 1, this.scroller.scrollTop + 2)[0]?.rank
        : null;
    return {
      from: absolute(view.target.from),
      to: absolute(view.target.to),
      open: layout.open.join() || "none",
      top,
      search: this.search.value,
      rank: null,
      find: null,
    };
  }

  moved() {
    this.redraw();
    clearTimeout(this.resting);
    this.resting = setTimeout(() => record(this.viewValues()), REST_MS);
  }

  /** Makes a change that Back can undo. @param {Values} values */
  commit(values) {
    go(changed({ ...this.viewValues(), ...values }));
  }

  /** @type {(start: number, length: number, room: number, values?: Values) => void} */
  show(start, length, room, values = {}) {
    this.commit({ from: absolute(start - room * length), to: absolute(start + (1 + room) * length), ...values });
  }

  fit() {
    const { chosen, selection } = this.scene;
    if (chosen) this.show(chosen.start, Math.max(chosen.duration, 100), 0.5);
    else if (selection) this.show(selection.from, selection.to - selection.from, 0.05);
  }

  /** @param {import("./layout.js").Item | null} item */
  choose(item) {
    if (!item) return this.commit({ item: null, selection: null, step: null });
    const { track, start, duration } = item;
    this.scene.focus = track;
    if (item.count > 1) return this.show(start, duration, 10);
    const chosen = itemInUrl({ ...item, rank: track.rank });
    if (item.table !== "steps") return this.commit({ item: chosen, selection: null, step: null });
    const whole = selectionInUrl({ from: start, to: start + duration, firstRank: track.rank, lastRank: track.rank });
    this.commit({ item: chosen, selection: whole, step: item.name.split(" ")[1] });
  }

  /** @param {import("../job.js").Selection} selection */
  select(selection) {
    this.commit({ selection: selectionInUrl(selection), item: null, step: null });
  }

  selectView() {
    this.select({ ...this.scene.view.target, firstRank: job.ranks[0], lastRank: job.ranks.at(-1) ?? 0 });
  }

  /** @param {number} rank */
  toggle(rank) {
    const { open } = this.scene.layout;
    this.commit({ open: (open.includes(rank) ? open.filter((it) => it !== rank) : [...open, rank]).join() || "none" });
  }

  /** @param {boolean} backwards */
  async find(backwards) {
    const { view, chosen, layout, focus } = this.scene;
    const [search, rank] = [this.search.value, chosen?.rank ?? focus?.rank ?? layout.open.at(-1) ?? job.ranks[0]];
    if (!search.trim()) return this.search.focus();
    this.finding.abort();
    this.finding = new AbortController();
    const [{ signal }, length] = [this.finding, view.target.to - view.target.from];
    const isInView = chosen && chosen.start >= view.target.from - chosen.duration && chosen.start <= view.target.to;
    const ask = (/** @type {number} */ from) => get("find", { search, rank, from: absolute(from), backwards }, signal);
    fill(this.notice, "Searching…");
    try {
      const whole = job.last - job.first;
      const next = await ask(isInView ? chosen.start : view.target[backwards ? "to" : "from"]);
      const found = next ?? (await ask(backwards ? job.last + whole : job.first - whole));
      fill(
        this.notice,
        !found
          ? `No match on rank ${rank}`
          : found.reached_ns
            ? "No match up to here. Next goes on"
            : !next && "Went round to the other end",
      );
      if (found?.reached_ns) this.show(relative(found.reached_ns), length, 0);
      if (!found?.table) return;
      const [start, duration] = [relative(found.start_ns), found.duration_ns];
      const shown = Math.min(Math.max(length, 1.3 * duration), Math.max(60 * duration, 20_000));
      const item = itemInUrl({ table: found.table, rank, start, duration, lane: found.lane });
      const open = [...new Set([...layout.open, rank])].join();
      this.show(start + duration / 2 - shown / 2, shown, 0, { item, open, selection: null, step: null });
    } catch (error) {
      if (!signal.aborted) fill(this.notice, error instanceof Error && error.message);
    }
  }

  showPanel() {
    const [{ chosen, selection }, values] = [this.scene, route()];
    const key = String([values.get("item"), values.get("selection")]);
    if (key === this.shownInPanel) return;
    this.followsChosen = chosen != null;
    [this.shownInPanel, this.panel.hidden] = [key, !chosen && !selection];
    if (selection)
      this.details.load((signal) => totalsOf(selection, values.get("step"), signal), "Adding up the selection…");
    else if (chosen) this.details.load((signal) => detailsOf(chosen, signal));
    else this.details.show(null);
  }

  onRoute(isFirst = false) {
    clearTimeout(this.resting);
    const [values, { scene, scroller }] = [route(), this];
    const [from, to, room] = [relative(values.get("from")), relative(values.get("to")), 0.01 * (job.last - job.warm)];
    if (from < to) scene.view.moveTo(from, to, isFirst);
    else scene.view.moveTo(job.warm - room, job.last + room, isFirst);
    [scene.chosen, scene.selection, this.search.value] = [chosenInUrl(), selection(), values.get("search") ?? ""];
    const asked = (values.get("open") ?? values.get("rank") ?? String(job.ranks[0])).split(",").map(Number);
    this.rearrange(() => {
      scene.layout.open = asked.filter((rank) => job.ranks.includes(rank)).slice(-MOST_OPEN);
      scene.layout.arrange();
    });
    const topOf = (/** @type {string | null} */ rank) =>
      scene.layout.tracks.find((track) => String(track.rank) === rank)?.top;
    const [wanted, top] = [topOf(values.get("rank")), values.get("top")];
    if (wanted != null) scroller.scrollTop = wanted - 48;
    else if (values.has("rank")) fill(this.notice, `There is no ${format.ranks(asked[0], asked[0])}`);
    else if (String(this.viewValues().top) !== String(top)) scroller.scrollTop = topOf(top) ?? 0;
    this.showPanel();
    if (values.has("find")) this.find(false);
  }

  /** A view that shows the job's end follows it. @param {number} end Where the job ended before. */
  onData(end) {
    const { view, layout } = this.scene;
    const [{ from, to }, growth] = [view.target, job.last - end];
    if (growth > 0 && to >= end && from < end) view.moveTo(from <= job.warm ? from : from + growth, to + growth);
    this.rearrange(() => layout.arrange());
    this.pictures.refresh();
  }
}

/** @type {import("../app.js").Opener} */
export function open(main, closed) {
  /** @type {Timeline | null} */
  let timeline = null;
  let end = job.last;
  function onData() {
    if (timeline) {
      timeline.onData(end);
    } else if (job.ranks.length === 0 || job.last - job.first <= 1) {
      fill(main, h("div", { class: "page" }, empty("This job has recorded nothing that has a time.")));
    } else {
      timeline = new Timeline(closed);
      fill(main, timeline.element);
      timeline.onRoute(true);
    }
    end = job.last;
  }
  onData();
  return { onRoute: () => timeline?.onRoute(), onData, onTheme: () => timeline?.redraw() };
}
