// Numbers and names as people read them. Times, sizes and shares are written as `gputap report` writes them.

/** @type {[number, number, string][]} From, size and name. */
const UNITS = [
  [72e11, 36e11, "h"],
  [6e11, 6e10, "min"],
  [1e9, 1e9, "s"],
  [1e6, 1e6, "ms"],
];

/** @param {number | null | undefined} ns */
export function time(ns) {
  if (ns == null) return "";
  const [, size, unit] = UNITS.find(([from]) => ns >= from) ?? [0, 1e3, "µs"];
  return ns === 0 ? "0" : `${(ns / size).toFixed(1)} ${unit}`;
}

/** @param {number} ns */
export const signedTime = (ns) => (ns === 0 ? "0" : `${ns < 0 ? "−" : "+"}${time(Math.abs(ns))}`);

/**
 * A time since the job began, with as many digits as tell it from one that is `grain` later.
 * @type {(ns: number, grain: number) => string}
 */
export function clock(ns, grain) {
  const needed = Math.min(9, Math.max(0, Math.ceil(9 - Math.log10(grain) - 1e-6)));
  const digits = needed > 3 ? 3 * Math.ceil(needed / 3) : needed;
  const [whole, fraction] = (Math.abs(ns) / 1e9).toFixed(digits).split(".");
  const [seconds, rest] = [Number(whole), fraction ? `.${fraction.replace(/(\d{3})(?=\d)/g, "$1 ")}` : ""];
  const two = (/** @type {number} */ number) => String(Math.floor(number)).padStart(2, "0");
  const sign = ns < 0 ? "−" : "";
  if (seconds < 60 && grain < 6e10) return `${sign}${seconds}${rest} s`;
  const days = seconds >= 86400 ? `${Math.floor(seconds / 86400)} d ` : "";
  return `${sign}${days}${Math.floor(seconds / 3600) % 24}:${two((seconds / 60) % 60)}:${two(seconds % 60)}${rest}`;
}

/** @param {number | null | undefined} number */
export const count = (number) => (number == null ? "" : Math.round(number).toLocaleString("en-US"));

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number | null | undefined} share */
export const percent = (share) => (share == null ? "" : `${(Number.isFinite(share) ? 100 * share : 0).toFixed(1)}%`);

/** @param {number | null | undefined} size */
export function bytes(size) {
  if (size == null) return "";
  const [unit, name] = size >= 1e9 ? [1e9, "GB"] : size >= 1e6 ? [1e6, "MB"] : [1e3, "kB"];
  return `${(size / unit).toFixed(1)} ${name}`;
}

/** @param {number | null} rate */
export function flops(rate) {
  if (rate == null) return "";
  return rate >= 1e12 ? `${(rate / 1e12).toFixed(0)} TFLOP/s` : `${(rate / 1e9).toFixed(0)} GFLOP/s`;
}

/** @param {string} path */
export const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {{ file?: string | null, line?: number | null }} it */
export const place = ({ file, line }) => (file ? `${fileName(file)}${line == null ? "" : `:${line}`}` : "");

/** @type {(first: number, last: number) => string} */
export const ranks = (first, last) => (first === last ? `rank ${first}` : `ranks ${first} to ${last}`);

/** @param {string} name */
export const words = (name) => name.replaceAll("_", " ");

/**
 * Round values between two, about `wanted` of them, and their distance.
 * @type {(from: number, to: number, wanted: number, isTime?: boolean) => [number[], number]}
 */
export function ticks(from, to, wanted, isTime = false) {
  const least = Math.max(1, (to - from) / Math.max(1, wanted));
  const onTheClock = [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800];
  const decimal = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least)));
  const choices = isTime && least > 1e10 ? [...onTheClock.map((seconds) => seconds * 1e9), ...decimal] : decimal;
  const grain = choices.find((choice) => choice >= least) ?? least;
  const first = Math.ceil(from / grain);
  return [Array.from({ length: Math.floor(to / grain) - first + 1 }, (_, at) => (first + at) * grain), grain];
}
