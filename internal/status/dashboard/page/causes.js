// What is wrong with a link, and which links have the same thing wrong.

import * as format from "./format.js";
import { displayState } from "./health.js";

// problemsOf returns why a link is in its state, and then its causes for attention. Each is
// {label, state, reason, remedy}, where the state gives the colour. An event has a time too.
export function problemsOf(link) {
  const { reason = "", remedy = "" } = link;
  const attention = (link.attention ?? []).map((a) => ({
    remedy: "",
    ...a,
    label: a.cause,
    state: "attention",
    ...(a.cause === "paused" && link.pause ? { reason: describePause(link.pause) } : {}),
  }));
  const stopped = link.health === "failing" || link.health === "unknown";
  const told = attention.some((a) => reason.endsWith(a.reason) || a.cause === link.state);
  if (!stopped && (told || !(reason || remedy))) return attention;
  return [{ label: link.health === "unknown" ? "unknown" : link.state, state: displayState(link), reason, remedy }, ...attention];
}

const describePause = ({ by, time, reason }) => `by ${by}${time ? ` on ${format.date(Date.parse(time))}` : ""}${reason ? `: ${reason}` : ""}`;

// groupByCause takes links sorted worst first, and returns their causes in that order. Each is the
// problem of its first link, with {id, links, uniform}; uniform means that all links word it alike.
export function groupByCause(links) {
  const causes = new Map();
  for (const link of links.filter(({ health }) => health !== "ok")) {
    for (const problem of problemsOf(link).filter((problem) => isCause(problem, link))) {
      // A cause for attention has a name. A state has many causes, which only their words tell apart.
      const words = problem.cause ? problem.remedy : `${problem.reason} ${problem.remedy}`;
      const id = `${problem.label}-${hash(wording(words, link))}`;
      if (!causes.has(id)) causes.set(id, { ...problem, id, links: [], uniform: true });
      const cause = causes.get(id);
      if (cause.links.at(-1) !== link) cause.links.push(link);
      cause.uniform &&= problem.reason === cause.reason && problem.remedy === cause.remedy;
    }
  }
  // A failing link's causes for attention must not come before another link's failure.
  const grade = (cause) => (cause.cause ? 1 : cause.links[0].health === "failing" ? 0 : 2);
  return [...causes.values()].sort((a, b) => grade(a) - grade(b));
}

// The lag of a failing link follows from the failure, and the state of a link that moves is not what ails it.
const isCause = (problem, link) => (problem.cause ? problem.cause !== "lag" || link.health !== "failing" : link.health !== "attention");

// wording is a text without what differs from link to link: names, addresses, numbers and times.
function wording(text, link) {
  const names = new Set([link.name, link.site, link.host, ...[link.from, link.to].flatMap((end) => [end.cluster, end.vhost, end.name])]);
  const words = text.replace(/"[^"]*"|(?<!\w)'[^']*'/g, "").split(/\s+/);
  return words.map((word) => word.replace(/^[(`]+|[.,:;)`]+$/g, "")).filter((word) => word && !names.has(word) && !/\d|\w\.\w/.test(word)).join(" ");
}

// FNV-1a keeps a cause's id short enough for a URL.
const hash = (text) => ([...text].reduce((h, c) => Math.imul(h ^ c.codePointAt(0), 0x01000193), 0x811c9dc5) >>> 0).toString(36);
