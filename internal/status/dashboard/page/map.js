// The map of a few sites: a disc for each, and an arrow for all the links from one site to another.

import { byId, setText, sync } from "./dom.js";
import { isChosen, toggleOnly } from "./filter.js";
import { displayState, summarize } from "./health.js";

const mostSites = 3; // with more, arrows cross
const mostLabelled = 4; // with more arrows than this, labels would collide; tooltips remain

// An arrow cannot show a link within one site, nor a disc a band of many.
export const fitsMap = ({ links, sites: { bands } }) =>
  bands.size <= mostSites && [...bands.values()].every((sites) => sites.length === 1) && links.every(({ from, to }) => from.cluster !== to.cluster);

// drawMap takes links sorted worst first.
export function drawMap({ links, sites: { bands }, site: here }) {
  const sites = place([...bands.keys()], byId("map").getBoundingClientRect());
  const routes = [...Map.groupBy(links, ({ from, to }) => JSON.stringify([from.cluster, to.cluster]))].sort(([a], [b]) => (a < b ? -1 : 1));
  sync(byId("arrows"), routes, ([route]) => route, ([, group]) => newArrow(pairOf(group)), (arrow, [, group]) => {
    drawArrow(arrow, group, sites, routes.length);
  });
  byId("discs").replaceChildren(...[...sites].map(([name, site]) => disc(name, site, name === here)));
}

const pairOf = ([link]) => ({ from: link.from.cluster, to: link.to.cluster });

// The first site stands on the left, and the others on the right.
function place(names, { width, height }) {
  const radius = Math.min(width / 12, height / 6);
  const margin = Math.max(radius + width / 40, 32);
  const heights = names.length === 2 ? [height / 2, height / 2] : [height / 2, radius * 1.2, height - radius * 1.2];
  return new Map(names.map((name, i) => [name, { x: i === 0 ? margin : width - margin, y: heights[i], radius }]));
}

function disc(name, { x, y, radius }, here) {
  const letters = [...name];
  const span = 3.2 * radius; // in font size times letters
  const size = Math.max(10, Math.min(radius / 2.1, span / letters.length));
  const room = Math.round(span / size);
  const label = letters.length > room ? `${letters.slice(0, room - 1).join("")}…` : name;
  return shape("g", { class: here ? "site here" : "site" }, [
    shape("title", {}, [here ? `${name} (this site)` : name]),
    shape("circle", { cx: x, cy: y, r: radius }),
    shape("text", { x, y, "font-size": size }, [label]),
  ]);
}

function newArrow(pair) {
  const arrow = shape("g", { class: "arrow", role: "button", tabindex: 0 }, [
    shape("title", {}),
    ...["reach", "wire", "flow"].map((part) => shape("path", { class: part })),
    shape("path", { class: "head", d: "M5,0L-8,-6.5L-8,6.5Z" }),
    shape("text", {}),
  ]);
  arrow.addEventListener("click", () => toggleOnly(pair));
  arrow.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    toggleOnly(pair);
  });
  return arrow;
}

function drawArrow(arrow, links, sites, arrows) {
  const pair = pairOf(links);
  const [from, to] = [sites.get(pair.from), sites.get(pair.to)];
  const { d, end, heading, middle } = curve(from, to, arrows <= 2 ? 0.18 : 0.08);
  const [title, reach, wire, flow, head, text] = arrow.children;
  arrow.dataset.state = displayState(links[0]);
  arrow.ariaPressed = isChosen(pair);
  arrow.classList.toggle("moving", links.some((link) => link.messages_per_second > 0));
  for (const path of [reach, wire, flow]) path.setAttribute("d", d);
  head.setAttribute("transform", `translate(${end.x},${end.y}) rotate(${heading})`);
  setAttributes(text, middle);
  setText(title, `${pair.from} → ${pair.to}: ${summarize(links)}`);
  setText(text, arrows <= mostLabelled ? summarize(links) : "");
}

// Each arrow bends to its own left, which keeps the two directions between two sites apart.
function curve(from, to, bend) {
  const dx = to.x - from.x;
  const dy = to.y - from.y;
  const control = { x: from.x + dx / 2 + dy * bend, y: from.y + dy / 2 - dx * bend };
  const start = toward(from, control, from.radius + 5);
  const end = toward(to, control, to.radius + 11);
  const apex = { x: (start.x + 2 * control.x + end.x) / 4, y: (start.y + 2 * control.y + end.y) / 4 };
  const label = toward(apex, control, 16);
  return {
    d: `M${start.x},${start.y}Q${control.x},${control.y} ${end.x},${end.y}`,
    end,
    heading: (Math.atan2(end.y - control.y, end.x - control.x) * 180) / Math.PI,
    middle: { ...label, transform: `rotate(${(Math.atan(dy / dx) * 180) / Math.PI},${label.x},${label.y})` },
  };
}

function toward(point, target, distance) {
  const share = distance / (Math.hypot(target.x - point.x, target.y - point.y) || 1);
  return { x: point.x + (target.x - point.x) * share, y: point.y + (target.y - point.y) * share };
}

function shape(tag, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAttributes(element, attributes);
  element.append(...children);
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}
