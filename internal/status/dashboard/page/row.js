// One link's row.

import { problemsOf } from "./causes.js";
import { clone, hasFocus, setItems, setText, showText, sync } from "./dom.js";
import { account, facts, replicas } from "./facts.js";
import { Figure, measures } from "./figure.js";
import * as format from "./format.js";
import { backlogTrend, displayState, hasFigures } from "./health.js";
import { drawParked, newParked } from "./parked.js";
import { drawProblem, newProblem } from "./problem.js";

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

  // The row is open or folded as suggested, unless the user has chosen or is in it.
  update(link, history, now, open) {
    const attention = link.attention ?? [];
    const notices = (link.notices ?? []).filter(({ text }) => !attention.some((a) => text.endsWith(a.reason)));
    this.element.dataset.state = displayState(link);
    if (!hasFocus(this.element)) this.#setOpen(this.#chosen ?? open);
    setText(this.#part(".name"), link.name);
    setText(this.#part(".state"), link.health === "unknown" ? "unknown" : link.state);
    setText(this.#part(".gist"), link.health === "attention" && attention[0]?.cause !== link.state ? (attention[0]?.cause ?? "") : "");
    setText(this.#part(".since"), `for ${format.duration(Math.max(1, Math.round((now - Date.parse(link.since)) / 1000)))}`);
    for (const end of ["from", "to"]) {
      setText(this.#part(`.${end} b`), link[end].cluster);
      setText(this.#part(`.${end} span`), describe(link[end]));
    }

    this.#showProblems(link);
    setItems(this.#part(".replicas"), replicas(link));
    setItems(this.#part(".notices"), notices.map((n) => ({ text: `${format.clock(Date.parse(n.time))}  ${n.text}` })));
    showText(this.#part(".account"), account(link));
    setItems(this.#part(".counts"), facts(link));

    this.#samples = history.of(link.key);
    this.#span = history.span;
    this.#read(link, now);
    this.#draw();
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  #showProblems(link) {
    const problems = [...problemsOf(link), ...limitOf(link)];
    const keyOf = ({ label }, i) => `${label} ${problems.slice(0, i).filter((other) => other.label === label).length}`;
    const make = ({ cause }) => {
      const element = newProblem();
      if (cause === "parked") element.append(newParked());
      return element;
    };
    sync(this.#part(".problems"), problems, keyOf, make, (element, problem) => {
      const parked = element.querySelector(".parked");
      drawProblem(element, parked ? { ...problem, remedy: "" } : problem);
      if (parked) drawParked(parked, link);
    });
  }

  #setOpen(open) {
    this.element.classList.toggle("folded", !open);
    this.#part(".name").ariaExpanded = open;
  }

  #read(link, now) {
    const { lag, backlog, rate, window } = this.#figures;
    if (!hasFigures(link)) {
      lag.read("–", link.state === "standby" ? "active in another replica" : "never reported");
      for (const figure of [backlog, rate, window]) figure.read("–", "");
      return;
    }
    lag.read(format.lag(link), "");
    backlog.read(format.atLeast(link.backlog_known, format.count(link.backlog_messages)), backlogTrend(link, this.#samples, now));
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

// A limit is no trouble, and has a reason only while it holds a backlog up.
function limitOf({ limited_by: { cause, reason, remedy = "" } = {} }) {
  return reason ? [{ label: `limited by ${cause}`, state: "throttled", reason, remedy }] : [];
}
