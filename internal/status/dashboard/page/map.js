// The map: a node for each site, and an arrow for all the links from one site to another.

import * as format from "./format.js";
import { displayState } from "./health.js";

const mostLabelled = 4; // with more arrows than this, labels would collide; tooltips remain
const mostDiscs = 6; // more sites than this are drawn as dots
const dot = 6;
const flowMillis = 1200; // the period of the flow animation in the style sheet

// drawMap takes links sorted worst first, and calls onPick with the route of an arrow that is clicked.
export function drawMap(svg, links, here, onPick) {
  const { width, height } = svg.getBoundingClientRect();
  const routes = Map.groupBy(links, route);
  const sites = place(links, here, width, height);
  const arrows = [...routes.values()].reverse().map((group) => arrow(group, sites, routes, onPick)); // worst on top
  svg.replaceChildren(...arrows, ...[...sites].map(([name, site]) => node(name, site, name === here)));
}

export const route = (link) => `${link.from.cluster} → ${link.to.cluster}`;

// Sites stand on an ellipse. Among more than three, the sidecar's own stands in the middle, as a hub.
function place(links, here, width, height) {
  const names = [...new Set(links.flatMap((link) => [link.from.cluster, link.to.cluster]))];
  names.sort((a, b) => (b === here) - (a === here) || a.localeCompare(b, undefined, { numeric: true }));
  const radius = names.length > mostDiscs ? dot : Math.min(width / 12, height / 6, 190 / names.length);
  const margin = Math.max(radius + width / 40, 32);
  const hub = names.length === 1 || (names.length > 3 && names[0] === here);
  const sites = new Map(hub ? [[names.shift(), { x: width / 2, y: height / 2, radius: Math.max(radius, 30) }]] : []);
  const angles = names.map((_, i) => Math.PI + (2 * Math.PI * i) / names.length);
  const rightmost = Math.max(...angles.map(Math.cos)); // an odd number of sites is stretched to the edge
  names.forEach((name, i) => {
    const x = margin + ((width - 2 * margin) * (Math.cos(angles[i]) + 1)) / (rightmost + 1);
    const y = height / 2 + Math.sin(angles[i]) * (height / 2 - Math.max(radius, 20));
    sites.set(name, { x, y, radius, upper: y < height / 2 + 1 });
  });
  return sites;
}

// A disc holds its name; a dot has it on the outer side.
function node(name, { x, y, radius, upper }, here) {
  const letters = [...name];
  const span = radius === dot ? 140 : 3.2 * radius; // in font size times letters
  const size = radius === dot ? 11 : Math.max(10, Math.min(radius / 2.1, span / letters.length));
  const room = Math.round(span / size);
  const label = letters.length > room ? `${letters.slice(0, room - 1).join("")}…` : name;
  return shape("g", { class: here ? "site here" : "site" }, [
    shape("title", {}, [here ? `${name} (this site)` : name]),
    shape("circle", { cx: x, cy: y, r: radius }),
    shape("text", { x, y: radius === dot ? y + (upper ? -15 : 15) : y, "font-size": size }, [label]),
  ]);
}

function arrow(group, sites, routes, onPick) {
  const [worst] = group;
  const from = sites.get(worst.from.cluster);
  const to = sites.get(worst.to.cluster);
  const { d, end, heading, middle } = from === to ? loop(from) : curve(from, to, routes.size <= 2 ? 0.18 : 0.08);
  const rate = group.reduce((sum, link) => sum + link.messages_per_second, 0);
  const state = displayState(worst);
  const alike = group.filter((link) => displayState(link) === state).length;
  const word = state === "attention" ? `${alike === 1 ? "needs" : "need"} attention` : state;
  const count = format.plural(group.length, "link");
  const label = state === "running" ? `${count} · ${format.rate(rate)}` : `${alike < group.length ? `${alike} of ` : ""}${count} ${word}`;

  const flow = shape("path", { class: "flow", d });
  flow.style.animationDelay = `${-(performance.now() % flowMillis)}ms`; // carries on from the last drawing
  const element = shape("g", { class: "arrow", "data-state": state }, [
    shape("title", {}, [`${route(worst)}: ${label}`]),
    shape("path", { class: "reach", d }),
    shape("path", { class: "wire", d }),
    ...(rate > 0 ? [flow] : []),
    shape("path", { class: "head", d: "M5,0L-8,-6.5L-8,6.5Z", transform: `translate(${end.x},${end.y}) rotate(${heading})` }),
    ...(routes.size <= mostLabelled ? [shape("text", middle, [label])] : []),
  ]);
  element.addEventListener("click", () => onPick(route(worst)));
  return element;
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

// Links within one cluster.
function loop({ x, y, radius }) {
  const top = y - radius - 2;
  const end = { x: x + radius / 2, y: top - 2 };
  return {
    d: `M${x - radius / 2},${top}C${x - radius * 1.3},${top - radius * 1.3} ${x + radius * 1.3},${top - radius * 1.3} ${end.x},${end.y}`,
    end,
    heading: 120,
    middle: { x, y: top - radius - 14 },
  };
}

function toward(point, target, distance) {
  const share = distance / (Math.hypot(target.x - point.x, target.y - point.y) || 1);
  return { x: point.x + (target.x - point.x) * share, y: point.y + (target.y - point.y) * share };
}

function shape(tag, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
