// A flame graph of the time on the GPU, by the stack that launched it.

import { fill, h, hideTip, showTip } from "./dom.js";
import * as format from "./format.js";
import { shade } from "./theme.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {{ name: string, kind: string, frame?: Row, total: number, callees: Map<string, Node>, caller?: Node }} Node */

/** Narrower boxes could not be seen. */
const LEAST_SHARE = 0.002;
const ROW_HEIGHT = 21;

/** @param {Row} code */
function tree({ stacks, frames }) {
  /** @type {Node} */
  const root = { name: "All that has a stack", kind: "root", total: 0, callees: new Map() };
  for (const { frames: own, phase, operator, total_ns: total } of stacks) {
    const path = own.map((/** @type {number} */ at) => {
      const frame = frames[at];
      return { name: `${format.place(frame)} ${frame.function}`, kind: `frame${shade(frame.file, 3)}`, frame };
    });
    if (phase) path.push({ name: phase, kind: phase === "backward" ? "backward" : "forward" });
    if (operator) path.push({ name: operator, kind: "operator" });
    let node = root;
    root.total += total;
    for (const step of path) {
      const key = `${step.name} ${step.frame?.file}`;
      if (!node.callees.has(key)) node.callees.set(key, { ...step, total: 0, callees: new Map(), caller: node });
      node = /** @type {Node} */ (node.callees.get(key));
      node.total += total;
    }
  }
  return root;
}

const calleesOf = (/** @type {Node} */ node) => [...node.callees.values()].sort((a, b) => b.total - a.total);

/** @type {(node: Node) => number[]} */
const pathOf = (node) => (node.caller ? [...pathOf(node.caller), calleesOf(node.caller).indexOf(node)] : []);

/**
 * Choosing a box widens it. `zoom` names that box by its place among its caller's callees, level by level.
 * @type {(code: Row, choose: (zoom: string, frame?: Row) => void) => { element: HTMLElement, zoomTo: (zoom: string) => void }}
 */
export function flameGraph(code, choose) {
  const [root, element] = [tree(code), h("div", { class: "flame", role: "group", "aria-label": "Flame graph" })];

  /** @type {(node: Node, depth: number, left: number, width: number) => HTMLElement} */
  function box(node, depth, left, width) {
    const figures = `${format.time(node.total)}, ${format.percent(node.total / root.total)}`;
    const properties = {
      type: "button",
      class: node.kind,
      style: { top: `${depth * ROW_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * width}%` },
      "aria-label": `${node.name}: ${figures}`,
      tabindex: width < 0.02 ? -1 : null,
      click: () => choose(pathOf(node).join("."), node.frame),
      pointermove: (/** @type {MouseEvent} */ event) => showTip(event, node.name, figures),
      pointerleave: hideTip,
    };
    return h("button", properties, width > 0.025 && node.name);
  }

  /** @param {string} zoom */
  function zoomTo(zoom) {
    const [boxes, hadFocus] = [/** @type {HTMLElement[]} */ ([]), element.contains(document.activeElement)];
    let [top, deepest] = [root, 0];
    for (const place of zoom ? zoom.split(".") : []) {
      const callee = calleesOf(top)[Number(place)];
      if (!callee) break;
      boxes.push(box(top, boxes.length, 0, 1));
      boxes.at(-1)?.classList.add("outer");
      top = callee;
    }
    /** @type {(node: Node, depth: number, left: number) => void} */
    function add(node, depth, left) {
      if (!(node.total >= LEAST_SHARE * top.total)) return;
      boxes.push(box(node, depth, left, node.total / top.total));
      deepest = Math.max(deepest, depth);
      let offset = left;
      for (const callee of calleesOf(node)) {
        add(callee, depth + 1, offset);
        offset += callee.total / top.total;
      }
    }
    const outer = boxes.length;
    add(top, outer, 0);
    element.style.height = `${(deepest + 1) * ROW_HEIGHT}px`;
    fill(element, boxes);
    if (hadFocus) boxes[outer]?.focus();
  }

  return { element, zoomTo };
}
