// How links are told apart, ordered and summed up. Health and severity are the sidecar's own verdict.

import * as format from "./format.js";

// Two sites can each run a link of the same name.
export const keyOf = ({ site, name }) => JSON.stringify([site, name]);

// What a link is grouped and coloured by: its state, unless that would hide its health.
export function displayState({ health, state }) {
  return health === "unknown" || (health === "attention" && state !== "paused") ? health : state;
}

// A standby measures nothing, and a link that was never heard of has only zeros.
export const hasFigures = (link) => link.state !== "standby" && (link.health !== "unknown" || Boolean(link.reported_at));

// summarize says in a few words how some links are. It takes them worst first.
export function summarize(links) {
  const state = displayState(links[0]);
  const all = format.plural(links.length, "link");
  if (state === "running") return `${all} · ${format.rate(links.reduce((sum, link) => sum + link.messages_per_second, 0))}`;
  const alike = links.filter((link) => displayState(link) === state).length;
  return `${alike < links.length ? `${format.count(alike)} of ` : ""}${all} ${state === "attention" ? format.needAttention(alike) : state}`;
}

// Below this a lag is the time on the wire, and says nothing of health.
const ordinaryLag = 2;

// Lags are compared by their magnitude, so that rows do not trade places at every poll.
const magnitude = (link) => Math.floor(Math.log2(Math.max(1, (2 * link.lag_seconds) / ordinaryLag)));

export const byName = new Intl.Collator(undefined, { numeric: true }).compare;

export const worstFirst = (a, b) => b.severity - a.severity || magnitude(b) - magnitude(a) || byName(a.name, b.name);

// Long enough to smooth a bursty publisher, short enough to follow a recovery.
const trendMillis = 10_000;

// backlogTrend says when the backlog will be gone. It goes by the backlog's own slope, which takes new
// arrivals into account as the forwarding rate does not.
export function backlogTrend(link, samples, now) {
  if (!link.backlog_known) return "last known";
  if (link.awaiting_demand_messages > 0) return `${format.count(link.awaiting_demand_messages)} waiting for demand`;
  if (link.backlog_messages === 0) return "caught up";
  if (link.lag_known && link.lag_seconds < ordinaryLag && link.health !== "failing") return "caught up";

  const recent = samples.filter((s) => s.state === link.state && s.time >= now - trendMillis && s.time < now);
  if (recent.length === 0) return "";
  const slope = (link.backlog_messages - recent[0].backlog) / ((now - recent[0].time) / 1000);
  if (slope > 0) return `growing ${format.rate(slope)}`;
  if (slope === 0) return "not draining";
  return `catches up in ${format.duration(Math.ceil(link.backlog_messages / -slope))}`;
}
