// One link's row.

import { clone, setItems, setText } from "./dom.js";
import { Figure, measures } from "./figure.js";
import * as format from "./format.js";
import { backlogTrend, displayState } from "./health.js";

const bufferWarning = 0.8; // as in the Prometheus alert

const rows = new WeakMap();

// Charts are drawn only while their row is near the screen, so that hundreds of links cost little.
const nearScreen = new IntersectionObserver(
  (entries) => entries.forEach((entry) => rows.get(entry.target).setNear(entry.isIntersecting)),
  { rootMargin: "300px" },
);

export class Row {
  element = clone("link").firstElementChild;
  #figures;
  #near = false;
  #chosen = null; // whether the user opened or folded the row
  #samples = [];
  #span;

  constructor() {
    this.#figures = {
      lag: new Figure(this.#part(".lag"), "Lag", measures.lag),
      backlog: new Figure(this.#part(".backlog"), "Backlog", measures.backlog),
      rate: new Figure(this.#part(".rate"), "Rate", measures.rate),
      window: new Figure(this.#part(".window"), "Window", measures.window, measures.rtt),
    };
    this.#part(".name").addEventListener("click", () => {
      this.#chosen = this.element.classList.contains("folded");
      this.#setOpen(this.#chosen);
    });
    rows.set(this.element, this);
    nearScreen.observe(this.element);
  }

  discard() {
    nearScreen.unobserve(this.element);
  }

  setNear(near) {
    this.#near = near;
    this.#draw();
  }

  // Among many links, those with nothing to report are folded to one line.
  update(link, history, now, crowded) {
    const attention = link.attention ?? [];
    const repeats = (text = "") => attention.some((a) => text.endsWith(a.reason));
    const notices = (link.notices ?? []).filter((n) => !repeats(n.text));
    this.element.dataset.state = displayState(link);
    this.#setOpen(this.#chosen ?? (!crowded || link.health !== "ok" || notices.length > 0));
    setText(this.#part(".name"), link.name);
    setText(this.#part(".pill"), link.state);
    setText(this.#part(".since"), `for ${format.duration(Math.max(1, Math.round((now - Date.parse(link.since)) / 1000)))}`);
    for (const end of ["from", "to"]) {
      setText(this.#part(`.${end} b`), link[end].cluster);
      setText(this.#part(`.${end} span`), describe(link[end]));
    }

    this.#part(".problem").hidden = (!link.reason && !link.remedy) || repeats(link.reason);
    this.#part(".remedy").hidden = !link.remedy;
    setText(this.#part(".reason"), link.reason ?? "");
    setText(this.#part(".remedy span"), link.remedy ?? "");
    this.#showAttention(attention);
    setItems(this.#part(".notices"), notices.map((n) => ({ text: `${format.clock(Date.parse(n.time))}  ${n.text}` })));
    setItems(this.#part(".facts"), facts(link));

    this.#samples = history.of(link.name);
    this.#span = history.span;
    this.#read(link, now);
    this.#draw();
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  #showAttention(attention) {
    const list = this.#part(".attention");
    while (list.children.length > attention.length) list.lastElementChild.remove();
    attention.forEach(({ cause, reason, remedy = "", time }, i) => {
      const item = list.children[i] ?? list.appendChild(clone("concern").firstElementChild);
      setText(item.querySelector(".cause"), time ? `${cause} at ${format.clock(Date.parse(time))}` : cause);
      setText(item.querySelector(".reason"), reason);
      setText(item.querySelector(".remedy span"), remedy);
      item.querySelector(".remedy").hidden = !remedy;
    });
  }

  #setOpen(open) {
    this.element.classList.toggle("folded", !open);
    this.#part(".name").ariaExpanded = open;
  }

  #read(link, now) {
    const { lag, backlog, rate, window } = this.#figures;
    if (link.state === "standby") {
      lag.read("–", "active in another replica");
      for (const figure of [backlog, rate, window]) figure.read("–", "");
      return;
    }
    lag.read(format.lag(link), "");
    backlog.read(format.count(link.backlog_messages), backlogTrend(link, this.#samples, now));
    rate.read(format.rate(link.messages_per_second), `${format.bytes(link.bytes_per_second)}/s`);
    window.read(format.count(link.window_messages), link.rtt_seconds > 0 ? `${format.duration(link.rtt_seconds)} round trip` : "");
  }

  #draw() {
    if (!this.#near) return;
    for (const figure of Object.values(this.#figures)) figure.draw(this.#samples, this.#span);
  }
}

function describe({ kind, name, vhost }) {
  return `${kind.replace("_", " ")} ${name}${vhost && vhost !== "/" ? ` · vhost ${vhost}` : ""}`;
}

// Plainer words for the commonest drops.
const drops = new Map([
  ["cycle", "echoes stopped"],
  ["hop_limit", "stopped at the hop limit"],
  ["filtered", "filtered out"],
]);

function facts(link) {
  const list = [];
  const add = (n, text) => n > 0 && list.push({ text: `${format.count(n)} ${text}` });

  const buffer = link.buffer_usage_ratio;
  if (buffer > 0) list.push({ text: `buffer ${Math.round(buffer * 100)}% full`, className: buffer >= bufferWarning ? "warning" : "" });
  list.push({ text: `${format.count(link.forwarded_messages)} forwarded (${format.bytes(link.forwarded_bytes)})` });
  list.push({ text: `${format.count(link.inflight_messages)} in flight` });
  for (const [reason, n] of Object.entries(link.dropped_messages ?? {})) add(n, drops.get(reason) ?? `dropped as ${reason}`);
  for (const [reason, n] of Object.entries(link.parked_messages ?? {})) add(n, `parked as ${reason}`);
  add(link.resent_messages, "resent");
  add(link.reconnects, link.reconnects === 1 ? "reconnect" : "reconnects");
  return list;
}
