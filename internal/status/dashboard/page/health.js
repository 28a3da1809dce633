// The order of links, and the trend of a backlog. Health and severity are the sidecar's own verdict.

import * as format from "./format.js";

// What a link is grouped and coloured by: its state, unless that would hide a need for attention.
export const displayState = (link) => (link.health === "attention" && link.state !== "paused" ? "attention" : link.state);

// Below this a lag is the time on the wire, and says nothing of health.
const ordinaryLag = 2;

// Lags are compared by their magnitude, so that rows do not trade places at every poll.
const magnitude = (link) => Math.floor(Math.log2(Math.max(1, (2 * link.lag_seconds) / ordinaryLag)));

const names = new Intl.Collator(undefined, { numeric: true });

export const worstFirst = (a, b) => b.severity - a.severity || magnitude(b) - magnitude(a) || names.compare(a.name, b.name);

// Long enough to smooth a bursty publisher, short enough to follow a recovery.
const trendMillis = 10_000;

// backlogTrend says when the backlog will be gone. It goes by the backlog's own slope, which takes new
// arrivals into account as the forwarding rate does not.
export function backlogTrend(link, samples, now) {
  if (link.state === "standby") return "";
  if (link.awaiting_demand_messages > 0) return `${format.count(link.awaiting_demand_messages)} waiting for demand`;
  if (link.backlog_messages === 0) return link.lag_known ? "caught up" : "source not seen";
  if (link.lag_known && link.lag_seconds < ordinaryLag && link.health !== "failing") return "caught up";

  const recent = samples.filter((s) => s.state === link.state && s.time >= now - trendMillis && s.time < now);
  if (recent.length === 0) return "";
  const slope = (link.backlog_messages - recent[0].backlog) / ((now - recent[0].time) / 1000);
  if (slope > 0) return `growing ${format.rate(slope)}`;
  if (slope === 0) return "not draining";
  return `catches up in ${format.duration(Math.ceil(link.backlog_messages / -slope))}`;
}
