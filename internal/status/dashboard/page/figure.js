// A figure is a reading with its chart.

import { clone, setText } from "./dom.js";
import * as format from "./format.js";

const width = 1000; // of the template's viewBox
const height = 100;
const headroom = 0.66; // leaves the top of the chart to its caption
const gapMillis = 10_000; // samples further apart have a restart between them

export class Figure {
  #parts = {};
  #measure;
  #second;
  #samples = [];
  #span;
  #pointer = null;

  // A measure is {key, format, floor}. The scale reaches at least floor, so that noise stays flat.
  // A second measure is drawn as a dashed line on a scale of its own.
  constructor(element, title, measure, second) {
    element.append(clone("figure"));
    element.querySelector("h4").textContent = title;
    for (const part of ["value", "note", "chart", "caption", "trouble", "area", "line", "second", "cursor"]) {
      this.#parts[part] = element.querySelector(`.${part}`);
    }
    this.#measure = measure;
    this.#second = second;

    const { chart } = this.#parts;
    chart.addEventListener("pointermove", (event) => {
      const box = chart.getBoundingClientRect();
      this.#point((event.clientX - box.left) / box.width);
    });
    chart.addEventListener("pointerleave", () => this.#point(null));
  }

  read(value, note) {
    setText(this.#parts.value, value);
    setText(this.#parts.note, note);
  }

  draw(samples, span) {
    this.#samples = samples;
    this.#span = span;
    const lines = this.#lines(this.#measure, headroom);
    const closed = lines.map((line) => `M${line[0][0]},${height}L${line.join("L")}V${height}Z`);
    this.#parts.line.setAttribute("d", path(lines));
    this.#parts.area.setAttribute("d", closed.join(""));
    this.#parts.trouble.setAttribute("d", this.#trouble());
    if (this.#second) this.#parts.second.setAttribute("d", path(this.#lines(this.#second, headroom / 2)));
    this.#point(this.#pointer);
  }

  #x(time) {
    const { from, to } = this.#span;
    return Math.round(((time - from) / (to - from)) * width);
  }

  #peak({ key }) {
    return Math.max(0, ...this.#samples.map((s) => s[key]));
  }

  #lines(measure, share) {
    const top = Math.max(measure.floor, this.#peak(measure));
    const lines = [];
    let previous = -Infinity;
    for (const sample of this.#samples) {
      if (sample.time - previous > gapMillis) lines.push([]);
      previous = sample.time;
      lines.at(-1).push([this.#x(sample.time), (height * (1 - (share * sample[measure.key]) / top)).toFixed(1)]);
    }
    return lines;
  }

  // The stretches in which the link was failing.
  #trouble() {
    const bands = this.#samples.map((sample, i) => {
      if (sample.health !== "failing") return "";
      const start = Math.max(this.#samples[i - 1]?.time ?? sample.time, sample.time - gapMillis);
      return `M${this.#x(start)},0H${this.#x(sample.time)}V${height}H${this.#x(start)}Z`;
    });
    return bands.join("");
  }

  // The caption gives the sample under the pointer, or else the peak.
  #point(fraction) {
    this.#pointer = fraction;
    const { caption, cursor } = this.#parts;
    if (fraction === null || this.#samples.length === 0) {
      const peak = this.#peak(this.#measure);
      setText(caption, peak > 0 ? `peak ${this.#measure.format(peak)}` : "");
      cursor.removeAttribute("d");
      return;
    }
    const distance = (s) => Math.abs(this.#x(s.time) - fraction * width);
    const sample = this.#samples.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const values = [this.#measure, this.#second].filter(Boolean).map((m) => m.format(sample[m.key]));
    setText(caption, [format.clock(sample.time), ...values].join(" · "));
    cursor.setAttribute("d", `M${this.#x(sample.time)},0V${height}`);
  }
}

const path = (lines) => lines.map((line) => `M${line.join("L")}`).join("");

export const measures = {
  lag: { key: "lag", format: format.duration, floor: 2 },
  backlog: { key: "backlog", format: format.count, floor: 100 },
  rate: { key: "rate", format: format.rate, floor: 1 },
  parked: { key: "parked", format: format.count, floor: 5 },
  window: { key: "window", format: format.count, floor: 1 },
  rtt: { key: "rtt", format: format.duration, floor: 0.01 },
};
