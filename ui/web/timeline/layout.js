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
 * @property {KnownLane[]} [lanes] Kernels and copies share a stream's track.
 */

export const LABEL_WIDTH = 168;
export const AXIS_HEIGHT = 38;
export const ROW_HEIGHT = 19;
export const MOST_OPEN = 16;

const ON_GPU = ["kernels", "copies"];
const ON_HOST = { gaps: "Longest gaps", markers: "Ranges", host_samples: "Host", api_calls: "Calls" };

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
      for (const { device } of [...gpus, ...lanes.filter((lane) => ON_GPU.includes(lane.table))]) known.gpus.add(device);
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
    /** @type {(label: string, lanes: KnownLane[]) => Omit<Track, "rank" | "top">} */
    const track = (label, lanes) => ({ kind: "lane", label, lanes, height: 4 + ROW_HEIGHT * Math.max(...lanes.map((it) => it.rows)) });
    const gpus = [...(known?.gpus ?? [])].sort((a, b) => Number(a) - Number(b)).flatMap((device) => {
      const work = lanes.filter((lane) => ON_GPU.includes(lane.table) && lane.device === device);
      const stream = (/** @type {string | null} */ id) => track(id == null ? "Kernels" : `Stream ${id}`, work.filter((lane) => lane.id === id));
      const streams = [...new Set(work.map((lane) => lane.id))].map(stream);
      const unseen = track("Kernels", [{ table: "kernels", device, id: null, rows: 1 }]);
      /** @type {Omit<Track, "rank" | "top">} */
      const gpu = { kind: "gpu", label: device == null ? "GPU" : `GPU ${device}`, device, height: 38 };
      return [gpu, ...(streams.length > 0 ? streams : [unseen])];
    });
    const host = Object.entries(ON_HOST).flatMap(([table, name]) =>
      lanes.filter((lane) => lane.table === table).map((lane) => track(lane.id == null ? name : `${name}, thread ${lane.id}`, [lane])),
    );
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

/** @typedef {{ track: Track, table: string, lane: string | null, start: number, duration: number, count: number, row: number, name: string, kind: string, isMatch: boolean }} Item */

/**
 * The boxes of a track, in the order of time. Wide steps are boxes too.
 * @type {(picture: Picture | null, track: Track) => Item[]}
 */
export function itemsOf(picture, track) {
  const rank = picture?.ranks.get(track.rank);
  if (!picture || !rank) return [];
  if (track.kind === "steps") {
    const plain = { track, table: "steps", lane: null, count: 1, row: 0, isMatch: false };
    const steps = rank.wide_steps.map(([start, duration, step, isUntraced]) => {
      return { ...plain, start: picture.from + start, duration, name: `step ${step}`, kind: isUntraced ? "unsampled" : "steps" };
    });
    return steps.sort((a, b) => a.start - b.start);
  }
  const keys = track.lanes?.map(laneKey) ?? [];
  const items = rank.lanes.filter((lane) => keys.includes(laneKey(lane))).flatMap(({ table, id, boxes }) =>
    boxes.map(([start, duration, name, count, row, isMatch]) => {
      const { text, kind } = picture.names[name];
      return { track, table, lane: id, start: picture.from + start, duration, count, row, name: text, kind, isMatch: isMatch > 0 };
    }),
  );
  return items.sort((a, b) => a.start - b.start);
}
