// Which links the user wants to see. The filter is kept in the URL, so that a view can be shared and reloaded.

import { displayState } from "./health.js";

const nothing = { q: "", state: "", cause: "", from: "", to: "", site: "" };

export const filter = {};
const listeners = [];

function readURL() {
  const query = new URLSearchParams(location.search);
  for (const name of ["view", ...Object.keys(nothing)]) filter[name] = query.get(name) ?? "";
  for (const listener of listeners) listener();
}
readURL();
addEventListener("popstate", readURL);

export const onFilterChange = (listener) => listeners.push(listener);

// urlWith returns the relative URL of this view after the given changes.
export const urlWith = (changes) => `?${new URLSearchParams(Object.entries({ ...filter, ...changes }).filter(([, value]) => value))}`;

// setFilter makes a step that the browser's Back button undoes.
export function setFilter(changes) {
  history.pushState(null, "", urlWith(changes));
  readURL();
}

// setSearch makes no step, or Back would undo one letter at a time.
export function setSearch(q) {
  history.replaceState(null, "", urlWith({ q }));
  readURL();
}

export const isChosen = (choice) => Object.entries(choice).every(([name, value]) => filter[name] === value);

// toggleOnly shows all the links of a cause, a pair of sites or a site, whatever else was filtered. If they are
// shown already, it shows every link again.
export const toggleOnly = (choice) => setFilter(isChosen(choice) ? nothing : { ...nothing, ...choice });

// select returns the links that pass the filter.
export function select({ links, causes, sites }) {
  const text = filter.q.trim().toLowerCase();
  const ofCause = new Set(causes.find((cause) => cause.id === filter.cause)?.links);
  const isAt = (end, wanted) => end.cluster === wanted || sites.bandOf(end.cluster) === wanted;
  const tests = {
    q: (link) => searchable(link).some((field) => field.toLowerCase().includes(text)),
    state: (link) => displayState(link) === filter.state,
    cause: (link) => ofCause.has(link),
    from: (link) => isAt(link.from, filter.from),
    to: (link) => isAt(link.to, filter.to),
    site: (link) => isAt(link.from, filter.site) || isAt(link.to, filter.site),
  };
  const inForce = Object.keys(tests).filter((name) => filter[name]);
  return links.filter((link) => inForce.every((name) => tests[name](link)));
}

const searchable = (link) => [link.name, link.host ?? "", ...[link.from, link.to].flatMap((end) => [end.cluster, end.vhost, end.name])];
