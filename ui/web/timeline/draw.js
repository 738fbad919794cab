// Draws the timeline on its canvas.

import * as format from "../format.js";
import { job } from "../job.js";
import { color, FONT, PARTS, prepare, shade, stripes } from "../theme.js";
import { AXIS_HEIGHT, itemsOf, LABEL_WIDTH, NOUNS, ON_GPU, ROW_HEIGHT } from "./layout.js";

/** @typedef {import("./layout.js").Track} Track */
/** @typedef {import("./layout.js").Item} Item */
/** @typedef {import("./view.js").Picture} Picture */
/** @typedef {import("./view.js").Rank} Rank */
/** @typedef {{ table: string, rank: number, start: number, duration: number, lane: string | null }} Chosen */
/**
 * @typedef {object} Scene
 * @property {import("./view.js").View} view
 * @property {import("./layout.js").Layout} layout
 * @property {Picture | null} picture
 * @property {number} scroll
 * @property {boolean} isSearching
 * @property {Chosen | null} chosen
 * @property {import("../job.js").Selection | null} selection
 * @property {Track | undefined} focus The track that the arrow keys are on.
 */

/** The boxes are light in both themes. */
const BOX_INK = "#14181f";
const CAUSES = ["checkpoint", "compile", "garbage_collection", "data_loading", "synchronize", "operator", "python"];
const STRETCH_INKS = { loss: "alarm", hang: "copy", pause: "faint" };

/** @param {Item} item */
function fillOf({ kind, name }) {
  if (kind === "kernels") return color(`kernel${shade(name, 4)}`);
  if (kind === "markers") return color(`range${shade(name, 3)}`);
  if (CAUSES.includes(kind)) return color(`cause${CAUSES.indexOf(kind) % 4}`);
  return color(["communication", "copies", "steps"].includes(kind) ? `box-${kind}` : "box-plain");
}

/** @type {(item: Item, chosen: Chosen | null) => boolean} */
export const isChosen = (item, chosen) =>
  item.start === chosen?.start &&
  item.table === chosen.table &&
  item.track.rank === chosen.rank &&
  item.lane === chosen.lane &&
  item.duration === chosen.duration;

class Painter {
  /** @param {HTMLCanvasElement} canvas @param {Scene} scene */
  constructor(canvas, scene) {
    this.context = prepare(canvas);
    this.scene = scene;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
  }

  /** Far off the canvas, coordinates lose their precision. @param {number} time */
  x(time) {
    const { from, to } = this.scene.view;
    const x = LABEL_WIDTH + ((time - from) * (this.width - LABEL_WIDTH)) / (to - from);
    return Math.min(Math.max(x, LABEL_WIDTH - 4), this.width + 4);
  }

  /** @type {(ink: string | CanvasPattern, left: number, top: number, width: number, height: number) => void} */
  box(ink, left, top, width, height) {
    this.context.fillStyle = ink;
    this.context.fillRect(left, top, width, height);
  }

  /** @type {(ink: string, text: string, left: number, middle: number, room: number) => void} */
  text(ink, text, left, middle, room) {
    if (room < 30) return;
    const width = this.context.measureText(text).width;
    this.context.fillStyle = ink;
    this.context.fillText(
      width <= room ? text : `${text.slice(0, Math.max(0, (text.length * room) / width - 2))}…`,
      left,
      middle + 0.5,
      room,
    );
  }

  /** @type {(picture: Picture, column: number) => [number, number]} Its left edge and its width, in whole pixels. */
  column({ from, to, columns }, column) {
    const [left, right] = [column, column + 1].map((at) => Math.round(this.x(from + (at * (to - from)) / columns)));
    return [left, right - left];
  }

  /** @type {(picture: Picture, gpu: import("./view.js").Gpu, top: number, height: number) => void} */
  shares(picture, { shares, life }, top, height) {
    const [born, died] = life.map((time) => Math.round(this.x(picture.from + time)));
    const unknown = stripes(this.context, "faint");
    for (const [at, [compute, communication, copies, traced]] of shares.entries()) {
      const [left, width] = this.column(picture, at);
      const [aliveLeft, aliveWidth] = [Math.max(left, born), Math.min(left + width, died) - Math.max(left, born)];
      if (aliveWidth > 0) this.box(traced ? color("idle") : unknown, aliveLeft, top, aliveWidth, height);
      const [from, span] = aliveWidth > 0 ? [aliveLeft, aliveWidth] : [left, width];
      let bottom = top + height;
      for (const [part, share] of [compute, communication, copies].entries()) {
        bottom -= (share * height) / 100;
        if (share > 0) this.box(color(PARTS[part][2]), from, bottom, span, (share * height) / 100);
      }
      if (traced > 0 && traced < 90 && aliveWidth > 0 && picture.to - picture.from > 1e9 * picture.columns) {
        this.box(color("surface"), left, top, width, height / 4);
        this.box(unknown, left, top, width, height / 4);
      }
    }
  }

  /** @type {(picture: Picture, steps: number[][], top: number, height: number) => void} */
  stepBars(picture, steps, top, height) {
    const means = steps
      .map(([mean]) => mean)
      .filter(Boolean)
      .sort((a, b) => a - b);
    // The median step. A long step has many columns, so each column counts by its number of steps.
    let half = means.reduce((sum, mean) => sum + 0.5 / mean, 0);
    const usual =
      means.find((mean) => {
        half -= 1 / mean;
        return half <= 0;
      }) ?? 1;
    const most = Math.min(Math.max(1.3 * usual, ...steps.map(([, longest]) => longest)), 3 * usual);
    for (const [at, [mean, longest]] of steps.entries()) {
      const [left, width] = this.column(picture, at);
      const bar = (/** @type {string} */ ink, /** @type {number} */ time) => {
        const own = height * Math.min(1, time / most);
        this.box(color(ink), left, top + height - own, width, own);
      };
      if (mean === 0) continue;
      bar(longest > 1.5 * usual ? "alarm" : "band", longest);
      bar("box-steps", mean);
    }
  }

  /** @type {(track: Track, top: number) => number} Returns how many boxes it has. */
  boxes(track, top) {
    const { picture, isSearching, chosen } = this.scene;
    const [items, height] = [itemsOf(picture, track), track.kind === "steps" ? track.height - 8 : ROW_HEIGHT - 1];
    for (const item of items) {
      const [left, right] = [this.x(item.start), this.x(item.start + item.duration)];
      if (right < LABEL_WIDTH || left > this.width) continue;
      const [y, width] = [
        top + (track.kind === "steps" ? 4 : 2.5 + item.row * ROW_HEIGHT),
        right - left > 4 ? right - left - 1 : Math.max(right - left, 1),
      ];
      const density = item.count > 1 && !isSearching ? 0.35 + 0.0065 * item.filled : 1;
      this.context.globalAlpha = isSearching && !item.isMatch && track.kind === "lane" ? 0.3 : density;
      this.box(fillOf(item), left, y, width, height);
      const label =
        item.kind === "unsampled"
          ? `${item.name}, not sampled`
          : item.table === "steps" && width > 130
            ? `${item.name} · ${format.time(item.duration)}`
            : item.name;
      if (item.count === 1)
        this.text(
          BOX_INK,
          label,
          Math.max(left, LABEL_WIDTH) + 4,
          y + height / 2,
          right - Math.max(left, LABEL_WIDTH) - 8,
        );
      this.context.globalAlpha = 1;
      if (isChosen(item, chosen))
        Object.assign(this.context, { strokeStyle: color("ink"), lineWidth: 2 }).strokeRect(
          left - 1,
          y - 1,
          width + 2,
          height + 2,
        );
    }
    return items.length;
  }

  /** @type {(picture: Picture, rank: Rank, track: Track, top: number) => void} */
  lane(picture, rank, track, top) {
    const lane = track.lane;
    if (!lane) return;
    const gpu = ON_GPU.includes(lane.table) ? rank.gpus.find((it) => it.device === lane.device) : null;
    if (gpu) {
      const [born, died] = gpu.life.map((time) => this.x(picture.from + time));
      for (const [at, [, , , traced]] of gpu.shares.entries()) {
        const [left, width] = this.column(picture, at);
        if (traced === 0 && left >= born && left < died)
          this.box(stripes(this.context, "rule"), left, top, width, track.height);
      }
    }
    const note = (/** @type {string} */ text) => this.text(color("faint"), text, LABEL_WIDTH + 8, top + 12, this.width);
    if (picture.left_out.includes(lane.table)) return note(`Zoom in to see the ${NOUNS[lane.table].toLowerCase()}`);
    const hasWork =
      lane.table !== "kernels" ||
      rank.lanes.some((it) => it.table === "kernels") ||
      !gpu?.shares.some(([compute]) => compute > 0);
    if (this.boxes(track, top) === 0 && !hasWork && picture.to - picture.from > 1e9)
      note("The GPU worked here, but its kernels were not stored");
  }

  /** @type {(picture: Picture, rank: Rank, track: Track, top: number) => void} */
  stretches(picture, rank, track, top) {
    for (const { start, end, kind, text } of rank.stretches) {
      const [left, right] = [this.x(picture.from + start), this.x(picture.from + end)];
      const ink = STRETCH_INKS[/** @type {keyof typeof STRETCH_INKS} */ (kind)];
      const isHead = track.kind === "steps" || track.kind === "closed";
      if (track.kind === "lane" && kind !== "pause") continue;
      if (track.kind !== "steps" && kind === "pause" && track.kind !== "lane")
        this.box(color("surface"), left, top, right - left, track.height);
      if (track.kind !== "steps")
        this.box(
          stripes(this.context, track.kind === "lane" ? "rule" : ink),
          left,
          top,
          Math.max(right - left, 2),
          track.height,
        );
      if (isHead) this.box(color(ink), left, top, Math.max(right - left, 2), 3);
      const [from, width] = [Math.max(left, LABEL_WIDTH) + 4, this.context.measureText(text).width];
      if ((track.kind === "gpu" || track.kind === "closed") && right - from > width + 12) {
        this.box(color("surface"), from, top + track.height / 2 - 9, width + 8, 18);
        this.text(color("ink"), text, from + 4, top + track.height / 2, width);
      }
    }
  }

  /** @type {(track: Track, top: number) => void} */
  track(track, top) {
    const { picture } = this.scene;
    const rank = picture?.ranks.get(track.rank);
    if (!picture || !rank) return;
    if (track.kind === "lane") this.lane(picture, rank, track, top);
    if (track.kind === "steps") this.boxes(track, top);
    if (track.kind === "steps" || (track.kind === "closed" && rank.gpus.length === 0))
      this.stepBars(picture, rank.steps, top + 3, track.height - 5);
    const gpus = rank.gpus.filter(
      (gpu) => track.kind === "closed" || (track.kind === "gpu" && gpu.device === track.device),
    );
    const height = (track.height - 5) / gpus.length;
    for (const [at, gpu] of gpus.entries()) this.shares(picture, gpu, top + 3 + at * height, height);
    this.stretches(picture, rank, track, top);
  }

  /** @type {(track: Track, top: number) => void} */
  label(track, top) {
    const isHead = track.kind === "closed" || track.kind === "steps";
    const middle = top + Math.min(track.height, track.kind === "lane" ? 24 : 38) / 2;
    if (isHead) this.box(color("rule"), 0, top, this.width, 1);
    if (track === this.scene.focus) this.box(color("selection"), 0, top + 1, LABEL_WIDTH, track.height - 1);
    this.context.font = track.kind === "steps" ? `600 ${FONT}` : FONT;
    const isStream = ON_GPU.includes(track.lane?.table ?? "");
    const left = isStream ? 36 : 24;
    this.text(color(track.kind === "lane" ? "faint" : "ink"), track.label, left, middle, LABEL_WIDTH - left - 6);
    this.context.font = FONT;
    if (isHead)
      this.context.fill(
        new Path2D(track.kind === "closed" ? `M11 ${middle - 4}l5 4-5 4z` : `M9 ${middle - 2}h8l-4 5z`),
      );
  }

  /** The whole run as a bar, with the view in it, and below that the times. */
  axis() {
    const [{ from, to }, width] = [this.scene.view, this.width - LABEL_WIDTH];
    const inRun = (/** @type {number} */ time) =>
      LABEL_WIDTH + width * Math.min(1, Math.max(0, (time - job.first) / (job.last - job.first)));
    this.box(color("surface"), 0, 0, this.width, AXIS_HEIGHT);
    this.box(color("idle"), LABEL_WIDTH, 4, width, 6);
    this.box(color("accent"), Math.min(inRun(from), this.width - 3), 3, Math.max(3, inRun(to) - inRun(from)), 8);
    this.text(color("faint"), `${format.time(to - from)} in view`, 10, AXIS_HEIGHT - 13, LABEL_WIDTH - 14);
    const [times, grain] = format.ticks(from - job.first, to - job.first, width / (to - from < 1e7 ? 170 : 120), true);
    for (const time of times) {
      const x = Math.round(this.x(time + job.first));
      this.box(color("faint"), x, AXIS_HEIGHT - 19, 1, 19);
      this.text(color("faint"), format.clock(time, grain), x + 5, AXIS_HEIGHT - 13, 160);
    }
    this.box(color("rule"), 0, AXIS_HEIGHT - 1, this.width, 1);
  }

  /** @type {(tracks: Track[], topOf: (track: Track) => number) => void} */
  selection(tracks, topOf) {
    const { selection } = this.scene;
    if (!selection) return;
    const [left, right] = [this.x(selection.from), this.x(selection.to)];
    for (const track of tracks.filter(({ rank }) => rank >= selection.firstRank && rank <= selection.lastRank)) {
      this.box(color("selection"), left, topOf(track), right - left, track.height);
      for (const x of [left, right - 1]) this.box(color("accent"), x, topOf(track), 1, track.height);
    }
  }
}

/** @type {(canvas: HTMLCanvasElement, scene: Scene) => void} */
export function draw(canvas, scene) {
  const painter = new Painter(canvas, scene);
  const tracks = scene.layout.between(scene.scroll, scene.scroll + painter.height - AXIS_HEIGHT);
  const topOf = (/** @type {Track} */ track) => AXIS_HEIGHT + track.top - Math.round(scene.scroll);
  for (const track of tracks) painter.track(track, topOf(track));
  painter.selection(tracks, topOf);
  painter.box(color("surface"), 0, 0, LABEL_WIDTH, painter.height);
  painter.box(color("rule"), LABEL_WIDTH - 1, 0, 1, painter.height);
  for (const track of tracks) painter.label(track, topOf(track));
  painter.axis();
}
