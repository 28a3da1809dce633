// The page's copy of the sidecar's history. It outlives a restart of the sidecar.

const longest = 15 * 60_000;
const shortest = 60_000;

export class History {
  #links = new Map();
  totals = [];

  // The time of the newest sample, after which to ask for more.
  get newest() {
    return this.totals.at(-1)?.time ?? 0;
  }

  of(name) {
    return this.#links.get(name) ?? [];
  }

  // The stretch of time that the charts cover: all there is, from one minute up to fifteen.
  get span() {
    const from = Math.min(this.totals[0]?.time ?? 0, this.newest - shortest);
    return { from, to: this.newest };
  }

  // add takes a reply of /api/history.
  add({ times, links }) {
    if (!times?.length) return;
    const stays = (s) => s.time < times[0] && s.time > times.at(-1) - longest;
    const totals = times.map((time) => ({ time, lag: 0, backlog: 0, rate: 0, parked: 0 }));
    const merged = new Map();

    for (const [name, columns] of Object.entries(links)) {
      const samples = this.of(name).filter(stays);
      const born = times.length - columns.state.length;
      columns.state.forEach((state, i) => {
        const total = totals[born + i];
        const sample = {
          time: total.time,
          state,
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
      merged.set(name, samples);
    }
    this.#links = merged;
    this.totals = [...this.totals.filter(stays), ...totals];
  }
}
