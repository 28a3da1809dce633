// The small print of a link: who runs it, and what became of its messages.

import * as format from "./format.js";
import { hasFigures } from "./health.js";

const bufferWarning = 0.8; // as in the Prometheus alert
const lateReport = 10; // seconds; by then a report has been missed

// replicas says where a link runs. The sidecar's own view has no replicas.
export function replicas(link) {
  if (link.host === undefined) return [];
  const site = link.site ? ` at ${link.site}` : "";
  if (!link.host && !link.own) return [{ text: `should run${site}` }];

  const name = ({ host, own }) => (own ? `${host} (this sidecar)` : host);
  const late = link.report_age_seconds >= lateReport;
  const role = link.active ? "active" : link.state === "standby" ? "standby" : "last heard";
  return [
    { text: `${role}${site}: ${name(link)}`, className: link.active ? "active" : "" },
    ...(late ? [{ text: `last report ${format.duration(link.report_age_seconds)} ago`, className: "warning" }] : []),
    ...(link.other_replicas ?? []).map((other) => ({ text: `${other.active ? "also active" : "standby"}: ${name(other)}` })),
    ...(link.unexpected ? [{ text: `this sidecar's file has no such link${site}`, className: "warning" }] : []),
  ];
}

// Plainer words for the commonest drops.
const drops = new Map([
  ["cycle", "echoes stopped"],
  ["hop_limit", "stopped at the hop limit"],
  ["filtered", "filtered out"],
]);

// account shows where every message went that the replica has taken. The numbers are exact, so that they add up.
export function account(link) {
  if (!hasFigures(link)) return "";
  const total = (byReason) => Object.values(byReason ?? {}).reduce((sum, n) => sum + n, 0);
  const terms = [
    [link.forwarded_messages, "forwarded"],
    [total(link.dropped_messages), "dropped"],
    [total(link.parked_messages), "parked"],
    [link.returned_messages, "returned to the source"],
    [link.inflight_messages, "in flight"],
  ];
  const sum = terms.map(([n, outcome]) => `${format.exact(n)} ${outcome}`).join(" + ");
  return `Since the replica started: ${format.exact(link.taken_messages)} taken = ${sum}`;
}

export function facts(link) {
  if (!hasFigures(link)) return [];
  const list = [];
  const add = (n, text) => n > 0 && list.push({ text: `${format.count(n)} ${text}` });

  const buffer = link.buffer_usage_ratio;
  if (buffer > 0) list.push({ text: `buffer ${Math.round(buffer * 100)}% full`, className: buffer >= bufferWarning ? "warning" : "" });
  list.push({ text: `${format.bytes(link.forwarded_bytes)} forwarded` });
  for (const [reason, n] of Object.entries(link.dropped_messages ?? {})) add(n, drops.get(reason) ?? `dropped as ${reason}`);
  for (const [reason, n] of Object.entries(link.parked_messages ?? {})) add(n, `parked as ${reason}`);
  add(link.resent_messages, "resent");
  add(link.reconnects, link.reconnects === 1 ? "reconnect" : "reconnects");
  add(link.handovers, link.handovers === 1 ? "hand-over" : "hand-overs");
  return list;
}
