// The mouse, the trackpad and the keys on the timeline.

import { hideTip, showTip } from "../dom.js";
import * as format from "../format.js";
import { job } from "../job.js";
import { PARTS } from "../theme.js";
import { isChosen } from "./draw.js";
import { AXIS_HEIGHT, itemsOf, LABEL_WIDTH, ROW_HEIGHT } from "./layout.js";

/** @typedef {import("./layout.js").Track} Track */
/** @typedef {import("./layout.js").Item} Item */
/**
 * @typedef {object} Controls
 * @property {HTMLCanvasElement} canvas
 * @property {HTMLElement} scroller
 * @property {import("./draw.js").Scene} scene
 * @property {() => void} moved The scene has changed.
 * @property {(item: Item | null) => void} choose
 * @property {(selection: import("../job.js").Selection) => void} select
 * @property {(rank: number) => void} toggle
 * @property {Record<string, () => void>} shortcuts By their key.
 */

/** The bar of the whole run is this high. */
const RUN_BAR_HEIGHT = 14;
const CLICK_PIXELS = 4;
/** A key that is held zooms by a factor of two, or pans by half the view, in this time. */
const HELD_MS = 220;
/** A key that is only tapped counts as held for this long. */
const TAP_MS = 70;

/** @type {(scene: import("./draw.js").Scene, track: Track, time: number) => (string | false)[]} */
function describeColumn({ picture }, track, time) {
  const rank = picture?.ranks.get(track.rank);
  if (!picture || !rank || track.kind === "lane") return [];
  const offset = time - picture.from;
  const column = Math.floor((offset * picture.columns) / (picture.to - picture.from));
  const lines = rank.stretches.filter(({ start, end }) => start <= offset && offset <= end).map((it) => it.text);
  const [mean, longest] = rank.steps[column] ?? [0, 0];
  if (mean > 0 && track.kind !== "gpu")
    lines.push(`Steps: mean ${format.time(1e3 * mean)}, longest ${format.time(1e3 * longest)}`);
  const gpu = rank.gpus.find((it) => track.kind === "closed" || (track.kind === "gpu" && it.device === track.device));
  if (!gpu?.shares[column] || offset < gpu.life[0] || offset > gpu.life[1]) return lines;
  const [compute, communication, copies, traced] = gpu.shares[column];
  if (traced === 0) return [...lines, "Not traced"];
  const parts = [compute, communication, copies, Math.max(0, 100 - compute - communication - copies)];
  return [
    ...lines,
    ...parts.map((share, part) => share > 0 && `${PARTS[part][1]} ${share}%`),
    traced < 90 && `${traced}% of the time was traced`,
  ];
}

/** @param {Item} item */
export function describeItem({ name, count, duration }) {
  return count === 1
    ? [name, format.time(duration)]
    : [`${format.count(count)} in ${format.time(duration)}. Click to zoom in`, `The longest: ${name}`];
}

/** @type {(controls: Controls) => { pointerShare: () => number }} */
function listenToPointer({ canvas, scroller, scene, moved, choose, select, toggle }) {
  const { view, layout } = scene;
  const width = () => canvas.clientWidth - LABEL_WIDTH;
  const shareOf = (/** @type {MouseEvent} */ event) =>
    Math.min(1, Math.max(0, (event.offsetX - LABEL_WIDTH) / width()));
  const timeOf = (/** @type {MouseEvent} */ event) => view.from + shareOf(event) * (view.to - view.from);
  const yOf = (/** @type {MouseEvent} */ event) => event.offsetY - AXIS_HEIGHT + scene.scroll;
  const trackOf = (/** @type {MouseEvent} */ event) =>
    event.offsetY < AXIS_HEIGHT ? undefined : layout.between(yOf(event), yOf(event) + 0.01)[0];
  /** @type {{ kind: string, x: number, y: number, time: number, rank?: number, hasMoved: boolean } | null} */
  let drag = null;
  let pointerShare = 0.5;

  /** @param {MouseEvent} event */
  function itemOf(event) {
    const [track, time, slack] = [trackOf(event), timeOf(event), (3 * (view.to - view.from)) / width()];
    if (!track || event.offsetX < LABEL_WIDTH) return undefined;
    const row = track.kind === "steps" ? 0 : Math.max(0, Math.floor((yOf(event) - track.top - 2) / ROW_HEIGHT));
    const distance = (/** @type {Item} */ { start, duration }) => Math.max(0, start - time, time - start - duration);
    const near = itemsOf(scene.picture, track).filter((item) => item.row === row && distance(item) <= slack);
    return near.sort((a, b) => distance(a) - distance(b) || a.duration - b.duration)[0];
  }

  /** @param {PointerEvent} event */
  function dragTo(event) {
    if (!drag) return;
    if (drag.kind === "run") {
      const [middle, length] = [job.first + shareOf(event) * (job.last - job.first), view.target.to - view.target.from];
      view.moveTo(middle - length / 2, middle + length / 2, true);
    } else if (drag.kind === "select") {
      const ranks =
        drag.rank == null ? [job.ranks[0], job.ranks.at(-1) ?? 0] : [drag.rank, trackOf(event)?.rank ?? drag.rank];
      const [from, to] = [Math.min(drag.time, timeOf(event)), Math.max(drag.time, timeOf(event))];
      scene.selection = { from, to, firstRank: Math.min(...ranks), lastRank: Math.max(...ranks) };
    } else {
      view.pan((drag.x - event.clientX) / width(), true);
      scroller.scrollTop += drag.y - event.clientY;
      [drag.x, drag.y] = [event.clientX, event.clientY];
    }
    moved();
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const kind =
      event.offsetY < RUN_BAR_HEIGHT ? "run" : event.shiftKey || event.offsetY < AXIS_HEIGHT ? "select" : "pan";
    drag = {
      kind,
      x: event.clientX,
      y: event.clientY,
      time: timeOf(event),
      rank: trackOf(event)?.rank,
      hasMoved: kind === "run",
    };
    canvas.setPointerCapture(event.pointerId);
    if (kind === "run") dragTo(event);
  });
  canvas.addEventListener("pointermove", (event) => {
    pointerShare = shareOf(event);
    if (drag) {
      drag.hasMoved ||= Math.hypot(event.clientX - drag.x, event.clientY - drag.y) > CLICK_PIXELS;
      hideTip();
      return drag.hasMoved && dragTo(event);
    }
    const [item, track, isOnLabel] = [itemOf(event), trackOf(event), event.offsetX < LABEL_WIDTH];
    canvas.style.cursor =
      item || (isOnLabel && track) ? "pointer" : event.offsetY < AXIS_HEIGHT ? "col-resize" : "grab";
    showTip(
      event,
      ...(item ? describeItem(item) : track && !isOnLabel ? describeColumn(scene, track, timeOf(event)) : []),
    );
  });
  canvas.addEventListener("pointerup", (event) => {
    const [ended, track, { selection }] = [drag, trackOf(event), scene];
    drag = null;
    if (ended?.hasMoved)
      return ended.kind === "select" && selection && selection.to - selection.from >= 1 && select(selection);
    if (!ended || !track) return;
    const item = itemOf(event);
    if (!item && (track.kind === "closed" || (track.kind === "steps" && event.offsetX < LABEL_WIDTH)))
      toggle(track.rank);
    else choose(item ?? null);
  });
  canvas.addEventListener("pointercancel", () => {
    drag = null;
  });
  canvas.addEventListener("pointerleave", () => {
    pointerShare = 0.5;
    hideTip();
  });
  const onWheel = (/** @type {WheelEvent} */ event) => {
    if (event.offsetX < LABEL_WIDTH && !event.ctrlKey) return;
    event.preventDefault();
    const [across, down] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode === 0 ? 1 : 30));
    if (event.shiftKey || Math.abs(across) > Math.abs(down)) view.pan((across || down) / width(), true);
    // A pinch comes as a wheel with Ctrl, in small steps.
    else view.zoom(Math.exp(Math.max(-0.7, Math.min(0.7, down * (event.ctrlKey ? 0.012 : 0.003)))), shareOf(event));
    hideTip();
    moved();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  return { pointerShare: () => pointerShare };
}

/** The arrows go from track to track and from box to box. @type {(controls: Controls, key: string) => void} */
function onArrow({ scene, scroller, canvas, moved, choose, toggle }, key) {
  const { layout, view, focus = layout.between(scene.scroll, scene.scroll + 1)[0] } = scene;
  if (!focus) return;
  if (key === "Enter") return toggle(focus.rank);
  if (key === "ArrowUp" || key === "ArrowDown") {
    const next = (scene.focus && layout.tracks[layout.tracks.indexOf(focus) + (key === "ArrowUp" ? -1 : 1)]) ?? focus;
    const lowest = next.top + next.height + AXIS_HEIGHT - canvas.clientHeight;
    [scene.focus, scroller.scrollTop] = [next, Math.min(next.top, Math.max(scroller.scrollTop, lowest))];
    return moved();
  }
  const items = itemsOf(scene.picture, focus);
  const at = items.findIndex((item) => isChosen(item, scene.chosen));
  const item =
    at < 0 ? items.find((it) => it.start + it.duration >= view.from) : items[at + (key === "ArrowLeft" ? -1 : 1)];
  if (!item) {
    view.pan(key === "ArrowLeft" ? -0.5 : 0.5);
    return moved();
  }
  const beyond =
    Math.min(0, item.start + item.duration / 2 - view.from) + Math.max(0, item.start + item.duration / 2 - view.to);
  if (beyond !== 0) view.pan(beyond / (view.to - view.from) + Math.sign(beyond) * 0.3);
  choose(item);
}

/** Returns a function that moves the view by the keys that are held, and says whether any are. */
export function listen(/** @type {Controls} */ controls, /** @type {AbortSignal} */ signal) {
  const [{ pointerShare }, held] = [listenToPointer(controls), new Set()];
  /** @type {(code: string, elapsed: number) => void} */
  function move(code, elapsed) {
    const amount = (elapsed / HELD_MS) * (code === "KeyW" || code === "KeyA" ? -1 : 1);
    if (code === "KeyW" || code === "KeyS") controls.scene.view.zoom(2 ** amount, pointerShare());
    else controls.scene.view.pan(amount / 2);
  }
  const onKey = (/** @type {KeyboardEvent} */ event) => {
    const isTyping = event.target instanceof Element && event.target.matches("input, select, textarea");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    if (["KeyW", "KeyA", "KeyS", "KeyD"].includes(event.code)) {
      if (!held.has(event.code)) move(event.code, TAP_MS);
      held.add(event.code);
      hideTip();
      controls.moved();
    } else if (event.target === controls.canvas && /^(Arrow|Enter$)/.test(event.key)) {
      onArrow(controls, event.key);
    } else if (Object.hasOwn(controls.shortcuts, event.key)) {
      controls.shortcuts[event.key]();
    } else {
      return;
    }
    event.preventDefault();
  };
  addEventListener("keydown", onKey, { signal });
  addEventListener("keyup", (event) => held.delete(event.code), { signal });
  addEventListener("blur", () => held.clear(), { signal });
  return (/** @type {number} */ elapsed) => {
    for (const code of held) move(code, elapsed);
    return held.size > 0;
  };
}
