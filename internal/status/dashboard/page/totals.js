// The four figures of all links together.

import { byId } from "./dom.js";
import { Figure, measures } from "./figure.js";
import * as format from "./format.js";
import { hasFigures } from "./health.js";

const figures = {
  lag: new Figure(byId("worst-lag"), "Worst lag", measures.lag),
  backlog: new Figure(byId("total-backlog"), "Backlog", measures.backlog),
  rate: new Figure(byId("total-rate"), "Forwarding", measures.rate),
  parked: new Figure(byId("total-parked"), "Parked", measures.parked),
};

export function drawTotals(links, history) {
  const sum = (key) => links.reduce((total, link) => total + link[key], 0);
  const slowest = links.filter(hasFigures).reduce((a, b) => (a && a.lag_seconds >= b.lag_seconds ? a : b), null);
  const unseen = links.filter((link) => link.health === "unknown" || (hasFigures(link) && !link.backlog_known)).length;
  const parking = links.filter((link) => link.parked_depth > 0).length;

  figures.lag.read(slowest ? format.lag(slowest) : "–", slowest?.lag_seconds > 0 ? slowest.name : "");
  figures.backlog.read(
    format.atLeast(unseen === 0, format.count(sum("backlog_messages"))),
    unseen > 0 ? `${format.plural(unseen, "source")} not seen` : `${format.count(sum("inflight_messages"))} in flight`,
  );
  figures.rate.read(format.rate(sum("messages_per_second")), `${format.bytes(sum("bytes_per_second"))}/s`);
  figures.parked.read(format.count(sum("parked_depth")), parking > 0 ? `on ${format.plural(parking, "link")}` : "");
  for (const figure of Object.values(figures)) figure.draw(history.totals, history.span);
}
