// Polls the sidecar and keeps the page current.

import { poll } from "./api.js";
import { groupByCause } from "./causes.js";
import { byId, setText } from "./dom.js";
import { filter, onFilterChange, select } from "./filter.js";
import { drawHeading } from "./heading.js";
import { keyOf, worstFirst } from "./health.js";
import { History } from "./history.js";
import { drawList } from "./list.js";
import { drawMap, fitsMap } from "./map.js";
import { drawMatrix } from "./matrix.js";
import { groupSites } from "./sites.js";
import { drawSummary } from "./summary.js";
import { drawToolbar } from "./toolbar.js";
import { drawTotals } from "./totals.js";

const statusTimeout = 5000; // a silent sidecar counts as lost after this
const historyTimeout = 30_000; // the first reply holds 15 minutes of every link

// The fleet shows each link as its best replica sees it, which hides the troubles of a standby.
const ownView = filter.view === "own";

const history = new History();
let status = null;
let loss = null; // why the last poll of the status failed
let historyLoss = null;

function takeStatus(reply) {
  const links = (reply.links ?? []).map((link) => ({ site: reply.site, ...link, key: keyOf(link) })).sort(worstFirst);
  status = { ...reply, time: Date.parse(reply.time), links, causes: groupByCause(links), sites: groupSites(links, reply.site) };
  loss = null;
  history.addStatus(status);
  render();
}

function takeHistory(past) {
  const first = history.cursor === 0;
  historyLoss = null;
  history.addPast(past);
  if (status) history.addStatus(status);
  if (first) render();
}

function render() {
  drawHeading(status, loss);
  if (!status) return;
  document.querySelector("main").hidden = false;
  drawSummary(status);
  drawTotals(status.links, history);

  const mapped = fitsMap(status);
  byId("map-card").hidden = !mapped;
  byId("matrix-card").hidden = mapped;
  (mapped ? drawMap : drawMatrix)(status);

  const selected = select(status);
  drawToolbar(status, selected);
  drawList(status, selected, history);
  const minutes = Math.round((history.span.to - history.span.from) / 60_000);
  setText(byId("span"), `Charts: last ${minutes} min${historyLoss ? `, with no history from the sidecar (${historyLoss})` : ""}`);
}

onFilterChange(render);
addEventListener("resize", render);

poll({
  path: () => (ownView ? "api/links" : "api/fleet"),
  timeout: statusTimeout,
  onReply: takeStatus,
  onFailure: (why) => {
    loss = why;
    render();
  },
});

// The sidecar's history is the fleet's, so the charts of its own view start when the page opens.
if (!ownView) {
  poll({
    path: () => `api/history?after=${history.cursor}`,
    timeout: historyTimeout,
    onReply: takeHistory,
    onFailure: (why) => (historyLoss = why),
  });
}
