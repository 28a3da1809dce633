// The page's copy of the sidecar's history. It outlives a restart of the sidecar.

import { keyOf } from "./health.js";

const longest = 15 * 60_000;
const shortest = 60_000;

export class History {
  #links = new Map();
  totals = [];
  cursor = 0; // the time of the sidecar's newest sample, after which to ask for more

  of(key) {
    return this.#links.get(key) ?? [];
  }

  // The stretch of time that the charts cover: all there is, from one minute up to fifteen.
  get span() {
    const to = this.totals.at(-1).time;
    return { from: Math.min(this.totals[0].time, to - shortest), to };
  }

  // addPast takes a reply of /api/history.
  addPast({ times, links }) {
    if (!times?.length) return;
    this.cursor = times.at(-1);
    this.#merge(times, links.map((columns) => [keyOf(columns), columns]));
  }

  // addStatus makes the status the last sample, so that a chart ends at its reading.
  addStatus({ time, links }) {
    this.#merge([time], links.map((link) => [link.key, columnsOf(link)]));
  }

  #merge(times, links) {
    const stays = (s) => s.time < times[0] && s.time > times.at(-1) - longest;
    const totals = times.map((time) => ({ time, lag: 0, backlog: 0, rate: 0, parked: 0 }));
    const merged = new Map();

    for (const [key, columns] of links) {
      const samples = this.of(key).filter(stays);
      const born = times.length - columns.state.length;
      columns.state.forEach((state, i) => {
        const total = totals[born + i];
        const sample = {
          time: total.time,
          state,
          health: columns.health[i],
          lag: columns.lag[i],
          backlog: columns.backlog[i],
          rate: columns.rate[i],
          window: columns.window[i],
          rtt: columns.rtt[i],
        };
        samples.push(sample);
        total.lag = Math.max(total.lag, sample.lag);
        total.backlog += sample.backlog;
        total.rate += sample.rate;
        total.parked += columns.parked[i];
      });
      merged.set(key, samples);
    }
    this.#links = merged;
    this.totals = [...this.totals.filter(stays), ...totals];
  }
}

const columnsOf = (link) => ({
  state: [link.state],
  health: [link.health],
  lag: [link.lag_seconds],
  backlog: [link.backlog_messages],
  rate: [link.messages_per_second],
  window: [link.window_messages],
  rtt: [link.rtt_seconds],
  parked: [link.parked_depth],
});
