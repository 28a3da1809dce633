// What a link's figures say of its health.

import * as format from "./format.js";

// Worst first.
export const states = ["down", "stalled", "blocked", "connecting", "paused", "throttled", "running", "standby"];

// The same states make `wanbridge status` fail.
export const unhealthy = (state) => states.indexOf(state) <= states.indexOf("connecting");

const highLag = 60; // as in the Prometheus alert

export const needsAttention = (link) =>
  unhealthy(link.state) || link.parked_depth > 0 || (link.lag_seconds > highLag && link.state !== "paused");

// Below this a lag is the time on the wire, and says nothing of health.
const ordinaryLag = 2;

// Lags are compared by their magnitude, so that rows do not trade places at every poll.
const magnitude = (link) => Math.floor(Math.log2(Math.max(1, (2 * link.lag_seconds) / ordinaryLag)));

const names = new Intl.Collator(undefined, { numeric: true });

export const worstFirst = (a, b) =>
  needsAttention(b) - needsAttention(a) ||
  states.indexOf(a.state) - states.indexOf(b.state) ||
  magnitude(b) - magnitude(a) ||
  names.compare(a.name, b.name);

// Long enough to smooth a bursty publisher, short enough to follow a recovery.
const trendMillis = 10_000;

// outlook says when the backlog will be gone. It goes by the backlog's own slope, which takes new
// arrivals into account as the forwarding rate does not.
export function outlook(link, samples, now) {
  if (link.state === "standby") return "";
  if (link.backlog_messages === 0) return link.lag_known ? "caught up" : "source not seen";
  if (link.lag_known && link.lag_seconds < ordinaryLag && !unhealthy(link.state)) return "caught up";

  const recent = samples.filter((s) => s.state === link.state && s.time >= now - trendMillis && s.time < now);
  if (recent.length === 0) return "";
  const slope = (link.backlog_messages - recent[0].backlog) / ((now - recent[0].time) / 1000);
  if (slope > 0) return `growing ${format.rate(slope)}`;
  if (slope === 0) return "not draining";
  return `catches up in ${format.duration(Math.ceil(link.backlog_messages / -slope))}`;
}
