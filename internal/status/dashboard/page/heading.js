// The verdict, the banners, and which sidecar this is.

import { byId, setText } from "./dom.js";
import * as format from "./format.js";

// drawHeading takes the last status, if any, and why there is no newer one, or null.
export function drawHeading(status, loss) {
  document.body.classList.toggle("lost", loss !== null);
  byId("lost").hidden = loss === null;
  const age = status ? `The figures below are from ${format.clock(status.time)}. ` : "";
  setText(byId("lost").querySelector("span"), `${age}Still trying (${loss}).`);

  const [text, state] = loss !== null ? ["No contact", "down"] : status ? verdict(status) : ["Loading", "standby"];
  setText(byId("verdict"), text);
  byId("verdict").dataset.state = state;
  document.title = `${text} · wanbridge ${status?.site ?? ""}`;
  if (!status) return;

  setText(byId("site"), status.site);
  setText(byId("clock"), format.clock(status.time));
  setText(byId("sidecar"), [status.host, status.config_hash && `Config ${status.config_hash.slice(0, 12)}`].filter(Boolean).join(" · "));
  byId("config-error").hidden = !status.config_error;
  setText(byId("config-error").querySelector("pre"), status.config_error ?? "");
}

// The headline, and the state whose colour it takes.
function verdict({ links, config_error }) {
  const all = format.plural(links.length, "link");
  const count = (health) => links.filter((link) => link.health === health).length;
  const [worst, ...others] = [
    { n: count("failing"), words: "failing", state: "down" },
    { n: count("attention"), words: format.needAttention(count("attention")), state: "attention" },
    { n: count("unknown"), words: "unknown", state: "unknown" },
  ].filter(({ n }) => n > 0);
  if (worst) {
    const parts = [`${format.count(worst.n)} of ${all} ${worst.words}`, ...others.map(({ n, words }) => `${format.count(n)} ${words}`)];
    return [parts.join(", "), worst.state];
  }
  if (config_error) return ["Config refused", "blocked"];
  if (links.length === 0) return ["No links", "standby"];
  if (links.every((link) => link.state === "standby")) return [`${all} on standby`, "standby"];
  return [`${all} healthy`, "running"];
}
