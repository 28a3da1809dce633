// The controls of the filter.

import { byId, create, setText, sync } from "./dom.js";
import { filter, setFilter, setSearch, urlWith } from "./filter.js";
import * as format from "./format.js";
import { displayState } from "./health.js";

const search = byId("filter");
search.addEventListener("input", () => setSearch(search.value));

export function drawToolbar({ links, causes }, selected) {
  if (search.value !== filter.q) search.value = filter.q;
  drawStates(links);
  drawChoices(causes);
  setText(byId("count"), selected.length < links.length ? `${format.count(selected.length)} of ${format.plural(links.length, "link")}` : "");

  const own = filter.view === "own";
  byId("view").href = urlWith({ view: own ? "" : "own" });
  setText(byId("view"), own ? "Show all sites and replicas" : "Show this sidecar alone");
}

// The links are sorted worst first, which is then the order of the buttons too.
function drawStates(links) {
  const byState = Map.groupBy(links, displayState);
  if (filter.state && !byState.has(filter.state)) byState.set(filter.state, []);
  const make = ([state]) => pill(() => setFilter({ state: filter.state === state ? "" : state }));
  sync(byId("states"), [...byState], ([state]) => state, make, (button, [state, group]) => {
    button.dataset.state = state;
    button.ariaPressed = state === filter.state;
    setText(button, `${format.count(group.length)} ${state}`);
  });
}

// What was chosen elsewhere on the page can be undone here, even when it is no longer there.
function drawChoices(causes) {
  const names = ["cause", "from", "to", "site"].filter((name) => filter[name]);
  const cause = causes.find(({ id }) => id === filter.cause)?.label ?? "that has ended";
  sync(byId("choices"), names, (name) => name, (name) => pill(() => setFilter({ [name]: "" })), (button, name) => {
    const text = `${name} ${name === "cause" ? cause : filter[name]}`;
    button.dataset.state = "chosen";
    button.ariaLabel = `Remove the filter: ${text}`;
    setText(button, `${text} ×`);
  });
}

function pill(onClick) {
  const button = create("button", "pill");
  button.addEventListener("click", onClick);
  return button;
}
