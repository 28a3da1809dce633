// The top of the page: each cause of trouble once, however many links have it.

import { byId, create, handOverFocus, hasFocus, setItems, setText, showText, sync } from "./dom.js";
import { isChosen, toggleOnly } from "./filter.js";
import * as format from "./format.js";
import { parkedRemedy } from "./parked.js";
import { drawProblem, newProblem } from "./problem.js";

const mostAtFirst = 4; // leaves room on a laptop's screen for the sites

const more = byId("more-causes");
let expanded = false;
let last;

more.addEventListener("click", () => {
  expanded = !expanded;
  drawSummary(last);
});

export function drawSummary(status) {
  last = status;
  const { causes, notices = [] } = status;
  const focused = [...byId("causes").children].find(hasFocus)?.dataset.id;
  const shown = causes.filter(({ id }, i) => expanded || i < mostAtFirst || id === focused);
  sync(byId("causes"), shown, ({ id }) => id, newCause, drawCause);

  if (causes.length <= mostAtFirst) handOverFocus(more);
  more.hidden = causes.length <= mostAtFirst;
  more.ariaExpanded = expanded;
  setText(more, expanded ? "Show fewer causes" : `Show all ${format.count(causes.length)} causes`);
  setItems(byId("notices"), notices.map(({ text }) => ({ text: `This view is incomplete: ${text}` })));
}

function newCause({ id }) {
  const element = newProblem();
  const button = create("button", "subject");
  button.addEventListener("click", () => {
    toggleOnly({ cause: id });
    if (isChosen({ cause: id })) byId("list").focus();
  });
  element.dataset.id = id;
  element.querySelector(".cause").after(button, " ", create("span", "example"), " ");
  return element;
}

function drawCause(element, cause) {
  const { id, links, uniform } = cause;
  const button = element.querySelector(".subject");
  drawProblem(element, cause.cause === "parked" ? { ...cause, remedy: parkedRemedy(links[0]) } : cause);
  setText(button, links.length === 1 ? links[0].name : format.plural(links.length, "link") + sharedEnds(links));
  button.ariaPressed = isChosen({ cause: id });
  showText(element.querySelector(".example"), uniform || links.length === 1 ? "" : `such as ${links[0].name}:`);
}

// An end that all the links share is likely where the fault is.
function sharedEnds(links) {
  const shared = ["from", "to"].filter((end) => links.every((link) => link[end].cluster === links[0][end].cluster));
  return shared.map((end) => ` ${end} ${links[0][end].cluster}`).join("");
}
