// The list of links, with its filters.

import { arrange, setText } from "./dom.js";
import { displayState } from "./health.js";
import { route } from "./map.js";
import { Row } from "./row.js";

const mostUnfolded = 8; // about two screens of open rows

export class List {
  #rows = new Map();
  #buttons = new Map();
  #filter = document.getElementById("filter");
  #state = null;
  #onChange;

  // onChange is called when the user changes a filter.
  constructor(onChange) {
    this.#onChange = onChange;
    this.#filter.addEventListener("input", onChange);
  }

  toggleFilter(text) {
    this.#filter.value = this.#filter.value === text ? "" : text;
    this.#filter.dispatchEvent(new Event("input"));
  }

  // update takes links sorted worst first, which is then the order of the buttons too.
  update(links, history, now) {
    const byState = Map.groupBy(links, displayState);
    if (this.#state && !byState.has(this.#state)) byState.set(this.#state, []);
    const buttons = [...byState].map(([state, group]) => {
      const button = this.#button(state);
      button.ariaPressed = state === this.#state;
      setText(button, `${group.length} ${state}`);
      return button;
    });
    arrange(document.getElementById("states"), buttons);

    const names = new Set(links.map((link) => link.name));
    for (const [name, row] of this.#rows) {
      if (names.has(name)) continue;
      row.discard();
      this.#rows.delete(name);
    }

    const shown = links.filter((link) => this.#matches(link));
    const elements = shown.map((link) => {
      if (!this.#rows.has(link.name)) this.#rows.set(link.name, new Row());
      const row = this.#rows.get(link.name);
      row.update(link, history, now, shown.length > mostUnfolded);
      return row.element;
    });
    arrange(document.getElementById("links"), elements);

    const empty = document.getElementById("empty");
    empty.hidden = shown.length > 0;
    setText(empty, links.length > 0 ? "No link matches the filter." : "No link runs in this sidecar.");
  }

  #button(state) {
    if (!this.#buttons.has(state)) {
      const button = document.createElement("button");
      button.className = "pill";
      button.dataset.state = state;
      button.addEventListener("click", () => {
        this.#state = this.#state === state ? null : state;
        this.#onChange();
      });
      this.#buttons.set(state, button);
    }
    return this.#buttons.get(state);
  }

  #matches(link) {
    if (this.#state && displayState(link) !== this.#state) return false;
    const wanted = this.#filter.value.trim().toLowerCase();
    if (wanted.includes(" → ")) return route(link).toLowerCase() === wanted; // eu → us must not match eu → us-west
    const texts = [link.name, ...[link.from, link.to].flatMap((end) => [end.cluster, end.vhost, end.name])];
    return texts.some((text) => text.toLowerCase().includes(wanted));
  }
}
