// What is known of a link's parked messages, and the commands that deal with them.

import { clone, setItems, setText } from "./dom.js";
import * as format from "./format.js";
import { command } from "./shell.js";

const meanings = new Map([
  ["cycle", "it would return to where it has been"],
  ["hop_limit", "it has made max_hops hops"],
  ["filtered", "the link's filter did not pass it"],
  ["filter_error", "the link's filter failed on it"],
  ["unroutable", "no queue at the destination is bound for it"],
  ["refused", "the destination will not take it"],
  ["undecodable", "it could not be read"],
  ["unknown", "it was parked by another process, or before a command last took messages"],
  ["delivery_limit", "it was using up the source's delivery limit"],
]);

// The command is made here, and not taken from the remedy that another site has sent.
export const parkedRemedy = (link) => `Run \`${command("parked list", link)}\` for the reasons. Remove the cause, and then replay the messages.`;

export function newParked() {
  const element = clone("parked").firstElementChild;
  // Selected, a command is ready to be copied. The clipboard's own API is closed to a page without TLS.
  element.addEventListener("focusin", ({ target }) => getSelection().selectAllChildren(target));
  return element;
}

// The sidecar does not read the parked queue, which would count as deliveries. It knows only what it has put there.
export function drawParked(element, link) {
  const counts = Object.entries(link.parked_reasons ?? {}).filter(([, n]) => n > 0).sort(([, a], [, b]) => b - a);
  setItems(element.querySelector(".reasons"), counts.map(([reason, n]) => ({
    text: `${format.exact(n)} ${reason}${meanings.has(reason) ? `: ${meanings.get(reason)}` : ""}`,
  })));
  for (const code of element.querySelectorAll("code")) setText(code, command(`parked ${code.dataset.verb}`, link));
}
