// Light and dark, and the colours that canvases draw with. The hues are Okabe and Ito's, which the colour-blind can
// tell apart, and whatever has a colour also has a label or a pattern.

export const themeChanges = new EventTarget();

const system = matchMedia("(prefers-color-scheme: dark)");
/** @type {Map<string, string>} */
const known = new Map();

export const FONT = "12px system-ui, sans-serif";
/** What a GPU's time is divided into: the column, the words and the colour. */
export const PARTS = [
  ["compute_ns", "Compute", "compute"],
  ["exposed_comm_ns", "Exposed communication", "communication"],
  ["exposed_copy_ns", "Exposed copy", "copy"],
  ["idle_ns", "Idle", "idle"],
];

export const isDark = () => document.documentElement.dataset.theme === "dark";

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? (system.matches ? "dark" : "light");
  known.clear();
  themeChanges.dispatchEvent(new Event("change"));
}

export function toggleTheme() {
  if (isDark() === system.matches) localStorage.setItem("theme", isDark() ? "light" : "dark");
  else localStorage.removeItem("theme");
  apply();
}

/** @param {string} name A variable of the style sheet. */
export function color(name) {
  if (!known.has(name)) known.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`));
  return known.get(name) ?? "";
}

/**
 * One of `choices`, always the same for a name.
 * @type {(name: string, choices: number) => number}
 */
export const shade = (name, choices) =>
  [...name].reduce((sum, it) => (sum * 31 + it.charCodeAt(0)) % 9973, 7) % choices;

/**
 * Gives a canvas the pixels of its size on the screen, and returns its context, cleared.
 * @param {HTMLCanvasElement} canvas
 */
export function prepare(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  return Object.assign(context, { font: FONT, textBaseline: "middle", textAlign: "left" });
}

/** @type {Map<string, CanvasPattern | string>} */
const patterns = new Map();

/**
 * Diagonal stripes, for time of which nothing is known.
 * @type {(context: CanvasRenderingContext2D, name: string) => CanvasPattern | string}
 */
export function stripes(context, name) {
  const ink = color(name);
  if (!patterns.has(ink)) {
    const tile = Object.assign(document.createElement("canvas"), { width: 7, height: 7 });
    const own = Object.assign(/** @type {CanvasRenderingContext2D} */ (tile.getContext("2d")), { strokeStyle: ink });
    own.stroke(new Path2D("M-1 8L8 -1M-1 1L1 -1M6 8L8 6"));
    patterns.set(ink, context.createPattern(tile, "repeat") ?? ink);
  }
  return patterns.get(ink) ?? ink;
}

system.addEventListener("change", apply);
apply();
