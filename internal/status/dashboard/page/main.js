// Polls the sidecar and keeps the page current.

import { setText } from "./dom.js";
import { Figure, measures } from "./figure.js";
import * as format from "./format.js";
import { worstFirst } from "./health.js";
import { History } from "./history.js";
import { List } from "./list.js";
import { drawMap } from "./map.js";

const pollMillis = 1500;
const statusTimeout = 5000; // a silent sidecar counts as lost after this
const historyTimeout = 30_000; // the first reply holds 15 minutes of every link

const byId = (id) => document.getElementById(id);

const history = new History();
const list = new List(render);
const totals = {
  lag: new Figure(byId("worst-lag"), "Worst lag", measures.lag),
  backlog: new Figure(byId("total-backlog"), "Backlog", measures.backlog),
  rate: new Figure(byId("total-rate"), "Forwarding", measures.rate),
  parked: new Figure(byId("total-parked"), "Parked", measures.parked),
};
let status = null;
let loss = null; // why the last poll failed

async function get(path, timeout, round) {
  // Relative to the page, for a proxy's prefix; and without the page's user:password@, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.any([round.signal, AbortSignal.timeout(timeout)]) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function poll() {
  const round = new AbortController();
  try {
    const [latest, past] = await Promise.all([
      get("api/links", statusTimeout, round),
      get(`api/history?after=${history.cursor}`, historyTimeout, round),
    ]);
    status = { ...latest, time: Date.parse(latest.time), links: (latest.links ?? []).sort(worstFirst) };
    history.add(past, status);
    loss = null;
  } catch (error) {
    loss = error.message;
    round.abort(); // the browser would queue the next poll behind a request left hanging
  }
  setTimeout(poll, pollMillis);
  render();
}

function render() {
  renderVerdict();
  if (!status) return;
  document.querySelector("main").hidden = false;
  setText(byId("site"), status.site);
  setText(byId("clock"), format.clock(status.time));
  setText(byId("config-hash"), status.config_hash ? `Config ${status.config_hash.slice(0, 12)}` : "");
  byId("config-error").hidden = !status.config_error;
  setText(byId("config-error").querySelector("pre"), status.config_error ?? "");
  setText(byId("span"), `Charts: last ${Math.round((history.span.to - history.span.from) / 60_000)} min`);

  renderTotals(status.links);
  drawMap(byId("map"), status.links, status.site, (route) => list.toggleFilter(route));
  list.update(status.links, history, status.time);
}

function renderVerdict() {
  document.body.classList.toggle("lost", loss !== null);
  byId("lost").hidden = loss === null;
  const age = status ? `The figures below are from ${format.clock(status.time)}. ` : "";
  setText(byId("lost").querySelector("span"), `${age}Still trying (${loss}).`);

  const [text, state] = verdict();
  setText(byId("verdict"), text);
  byId("verdict").dataset.state = state;
  document.title = `${text} · wanbridge ${status?.site ?? ""}`;
}

// The headline, and the state whose colour it takes.
function verdict() {
  if (loss !== null) return ["No contact", "down"];
  if (!status) return ["Loading", "standby"];
  const { links } = status;
  const all = format.plural(links.length, "link");
  const failing = links.filter((link) => link.health === "failing").length;
  const troubled = links.filter((link) => link.health !== "ok").length - failing;
  const attention = `${troubled === 1 ? "needs" : "need"} attention`;
  if (failing > 0) return [`${failing} of ${all} failing${troubled > 0 ? `, ${troubled} ${attention}` : ""}`, "down"];
  if (troubled > 0) return [`${troubled} of ${all} ${attention}`, "attention"];
  if (status.config_error) return ["Config refused", "blocked"];
  if (links.length === 0) return ["No links", "standby"];
  if (links.every((link) => link.state === "standby")) return [`${all} on standby`, "standby"];
  return [`${all} healthy`, "running"];
}

function renderTotals(links) {
  const sum = (key) => links.reduce((total, link) => total + link[key], 0);
  const slowest = links
    .filter((link) => link.state !== "standby")
    .reduce((a, b) => (a && a.lag_seconds >= b.lag_seconds ? a : b), null);
  const parking = links.filter((link) => link.parked_depth > 0).length;

  totals.lag.read(slowest ? format.lag(slowest) : "–", slowest?.lag_seconds > 0 ? slowest.name : "");
  totals.backlog.read(format.count(sum("backlog_messages")), `${format.count(sum("inflight_messages"))} in flight`);
  totals.rate.read(format.rate(sum("messages_per_second")), `${format.bytes(sum("bytes_per_second"))}/s`);
  totals.parked.read(format.count(sum("parked_depth")), parking > 0 ? `on ${format.plural(parking, "link")}` : "");
  for (const figure of Object.values(totals)) figure.draw(history.totals, history.span);
}

addEventListener("resize", render);
poll();
