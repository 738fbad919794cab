// The timeline's tracks, from top to bottom. A lane stays once it has been seen, so that tracks do not jump in a pan.

import { job } from "../job.js";

/** @typedef {import("./view.js").Picture} Picture */
/** @typedef {{ table: string, device: number | null, id: string | null, rows: number }} KnownLane */
/**
 * @typedef {object} Track
 * @property {"closed" | "steps" | "gpu" | "lane"} kind A rank that is closed has one track. Steps head one that is open.
 * @property {number} rank
 * @property {string} label
 * @property {number} top
 * @property {number} height
 * @property {number | null} [device]
 * @property {KnownLane} [lane]
 */

export const LABEL_WIDTH = 184;
export const AXIS_HEIGHT = 38;
export const ROW_HEIGHT = 19;
export const MOST_OPEN = 16;

export const ON_GPU = ["kernels", "copies"];
const ON_HOST = ["gaps", "markers", "host_samples", "api_calls"];
/** @type {Record<string, string>} */
export const NOUNS = {
  kernels: "Kernels",
  copies: "Copies",
  gaps: "Longest gaps",
  markers: "Ranges",
  host_samples: "Host samples",
  api_calls: "Calls",
};

/** @param {KnownLane} lane */
function labelOf({ table, id }) {
  const noun = table === "host_samples" ? "Host" : NOUNS[table];
  return id == null ? noun : `${noun}, ${ON_GPU.includes(table) ? "stream" : "thread"} ${id}`;
}

export const laneKey = (/** @type {Omit<KnownLane, "rows">} */ it) => `${it.table} ${it.device} ${it.id}`;

export class Layout {
  /** @type {Track[]} */
  tracks = [];
  height = 0;
  /** @type {number[]} */
  open = [];
  /** @type {Map<number, { gpus: Set<number | null>, lanes: Map<string, KnownLane> }>} */
  #known = new Map();

  /** @param {Picture} picture */
  learn(picture) {
    for (const { rank, gpus, lanes } of picture.ranks.values()) {
      const known = this.#known.get(rank) ?? { gpus: new Set(), lanes: new Map() };
      for (const { device } of [...gpus, ...lanes.filter((lane) => ON_GPU.includes(lane.table))])
        known.gpus.add(device);
      for (const { boxes, ...lane } of lanes) {
        const rows = boxes.reduce((most, box) => Math.max(most, box[4] + 1), known.lanes.get(laneKey(lane))?.rows ?? 1);
        known.lanes.set(laneKey(lane), { ...lane, rows });
      }
      this.#known.set(rank, known);
    }
    this.arrange();
  }

  /** @type {(rank: number) => Omit<Track, "rank" | "top">[]} */
  #tracksOf(rank) {
    if (!this.open.includes(rank)) return [{ kind: "closed", label: `Rank ${rank}`, height: 24 }];
    const known = this.#known.get(rank);
    const lanes = [...(known?.lanes.values() ?? [])].sort((a, b) => Number(a.id) - Number(b.id));
    /** @type {(lane: KnownLane) => Omit<Track, "rank" | "top">} */
    const track = (lane) => ({ kind: "lane", label: labelOf(lane), lane, height: 4 + ROW_HEIGHT * lane.rows });
    const devices = [...(known?.gpus ?? [])].sort((a, b) => Number(a) - Number(b));
    const gpus = devices.flatMap((device) => {
      const [kernels, copies] = ON_GPU.map((table) => lanes.filter((it) => it.table === table && it.device === device));
      const unseen = { table: "kernels", device, id: null, rows: 1 };
      /** @type {Omit<Track, "rank" | "top">} */
      const gpu = { kind: "gpu", label: device == null ? "GPU" : `GPU ${device}`, device, height: 38 };
      return [gpu, ...[...(kernels.length > 0 ? kernels : [unseen]), ...copies].map(track)];
    });
    const host = ON_HOST.flatMap((table) => lanes.filter((lane) => lane.table === table).map(track));
    return [{ kind: "steps", label: `Rank ${rank}`, height: 32 }, ...gpus, ...host];
  }

  arrange() {
    [this.tracks, this.height] = [[], 0];
    for (const rank of job.ranks) {
      for (const track of this.#tracksOf(rank)) {
        this.tracks.push({ ...track, rank, top: this.height });
        this.height += track.height;
      }
    }
  }

  /** @type {(top: number, bottom: number) => Track[]} */
  between(top, bottom) {
    return this.tracks.filter((track) => track.top < bottom && track.top + track.height > top);
  }
}

/**
 * @typedef {object} Item A box: one span, or `count` of them under the name of the longest.
 * @property {Track} track
 * @property {string} table
 * @property {string | null} lane
 * @property {number} start
 * @property {number} duration
 * @property {number} count
 * @property {number} filled The percent of it that its spans take.
 * @property {number} row
 * @property {string} name
 * @property {string} kind
 * @property {boolean} isMatch
 */

/**
 * The boxes of a track, in the order of time. Wide steps are boxes too.
 * @type {(picture: Picture | null, track: Track) => Item[]}
 */
export function itemsOf(picture, track) {
  const rank = picture?.ranks.get(track.rank);
  if (!picture || !rank) return [];
  if (track.kind === "steps") {
    const plain = { track, table: "steps", lane: null, count: 1, row: 0, isMatch: false, filled: 100 };
    const steps = rank.wide_steps.map(([start, duration, step, isUntraced]) => {
      return {
        ...plain,
        start: picture.from + start,
        duration,
        name: `step ${step}`,
        kind: isUntraced ? "unsampled" : "steps",
      };
    });
    return steps.sort((a, b) => a.start - b.start);
  }
  const items = rank.lanes
    .filter((lane) => track.lane && laneKey(lane) === laneKey(track.lane))
    .flatMap(({ table, id, boxes }) =>
      boxes.map(([start, duration, name, count, row, isMatch, filled]) => {
        const { text, kind } = picture.names[name];
        return {
          track,
          table,
          lane: id,
          start: picture.from + start,
          duration,
          count,
          row,
          name: text,
          kind,
          isMatch: isMatch > 0,
          filled,
        };
      }),
    );
  return items.sort((a, b) => a.start - b.start);
}
