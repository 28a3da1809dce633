// The list of links.

import { arrange, byId, handOverFocus, hasFocus, showText } from "./dom.js";
import { onFilterChange } from "./filter.js";
import * as format from "./format.js";
import { Row } from "./row.js";

const mostUnfolded = 8; // about two screens of open rows
const pageRows = 40; // about two screens of folded rows

const rows = new Map();
const more = byId("more-links");
let limit = pageRows;
let redraw;

onFilterChange(() => (limit = pageRows));
more.addEventListener("click", () => {
  const first = limit;
  limit += pageRows;
  redraw();
  byId("links").children[first]?.querySelector(".name").focus();
});

// drawList takes the links that pass the filter, worst first.
export function drawList(status, selected, history) {
  redraw = () => drawList(status, selected, history);
  const keys = new Set(status.links.map((link) => link.key));
  for (const [key, row] of rows) {
    if (keys.has(key)) continue;
    row.discard();
    rows.delete(key);
  }

  // Among many links, only those with something to report are open, and only while those are few.
  const reports = (link) => link.health !== "ok" || link.notices?.length > 0;
  const inTrouble = (link) => link.health !== "ok";
  const isOpen = [() => true, reports, inTrouble].find((test) => selected.filter(test).length <= mostUnfolded) ?? (() => false);

  // The row with the focus stays, however far down it has fallen.
  const shown = selected.filter((link, i) => i < limit || (rows.has(link.key) && hasFocus(rows.get(link.key).element)));
  const elements = shown.map((link) => {
    if (!rows.has(link.key)) rows.set(link.key, new Row());
    const row = rows.get(link.key);
    row.update(link, history, status.time, isOpen(link));
    return row.element;
  });
  arrange(byId("links"), elements);

  const rest = selected.length - shown.length;
  if (rest === 0) handOverFocus(more);
  showText(more, rest > 0 ? `Show more (${format.plural(rest, "link")} left)` : "");
  showText(byId("empty"), selected.length > 0 ? "" : status.links.length > 0 ? "No link matches the filter." : "There are no links to show.");
}
