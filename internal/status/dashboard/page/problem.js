// The box that says what is wrong and what to do.

import { clone, setProse, setText } from "./dom.js";
import * as format from "./format.js";

export const newProblem = () => clone("problem").firstElementChild;

export function drawProblem(element, { label, state, reason, remedy, time }) {
  element.dataset.state = state;
  setText(element.querySelector(".cause"), time ? `${label} at ${format.clock(Date.parse(time))}` : label);
  setText(element.querySelector(".reason"), reason);
  setProse(element.querySelector(".remedy > span"), remedy);
  element.querySelector(".remedy").hidden = !remedy;
}
