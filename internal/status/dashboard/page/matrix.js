// The matrix: a row for each source, a column for each destination, and below it a tile for each site that shares a row.

import { byId, clone, create, setText, sync } from "./dom.js";
import { isChosen, toggleOnly } from "./filter.js";
import * as format from "./format.js";
import { displayState, summarize } from "./health.js";
import { keepTabStop, useArrowKeys } from "./keys.js";

const mostLevel = 6; // more column headings than this stand upright

// Colour alone does not tell everybody.
const signs = new Map([["failing", "✗"], ["attention", "!"], ["unknown", "?"]]);

const table = byId("matrix");
const readout = byId("readout");
let pointed = null;

useArrowKeys(table);
for (const type of ["pointerover", "focusin"]) byId("matrix-card").addEventListener(type, ({ target }) => point(target.closest("button")));

// The readout names the cell or tile that was last under the pointer or focused.
function point(button) {
  pointed = button ?? pointed;
  setText(readout, pointed?.isConnected ? pointed.ariaLabel : "");
}

// drawMatrix takes links sorted worst first.
export function drawMatrix({ links, sites: { bands, bandOf }, site: here }) {
  const bySource = Map.groupBy(links, (link) => bandOf(link.from.cluster));
  const reached = new Set(links.map((link) => bandOf(link.to.cluster)));
  const sources = [...bands.keys()].filter((band) => bySource.has(band));
  const destinations = [...bands.keys()].filter((band) => reached.has(band));
  const drawName = (heading, band) => {
    const size = bands.get(band).length;
    setText(heading.firstChild, size > 1 ? `${format.count(size)} ${band}` : band);
    heading.title = heading.textContent;
    heading.classList.toggle("here", band === here);
  };

  table.classList.toggle("dense", destinations.length > mostLevel);
  sync(table.tHead.rows[0], [null, ...destinations], (to) => to, (to) => (to === null ? clone("corner").firstElementChild : newHeading("col")), (cell, to) => {
    if (to !== null) drawName(cell, to);
  });
  sync(table.tBodies[0], sources, (from) => from, () => create("tr"), (row, from) => {
    const byDestination = Map.groupBy(bySource.get(from), (link) => bandOf(link.to.cluster));
    sync(row, [null, ...destinations], (to) => to, (to) => (to === null ? newHeading("row") : create("td")), (cell, to) => {
      if (to === null) drawName(cell, from);
      else drawCell(cell, from, to, byDestination.get(to));
    });
  });
  keepTabStop(table);
  drawTiles(links, [...bands].filter(([, sites]) => sites.length > 1));
  point(null);
}

function newHeading(scope) {
  const heading = Object.assign(create("th"), { scope });
  heading.append(create("span"));
  return heading;
}

function drawCell(cell, from, to, links) {
  sync(cell, links ? [links] : [], () => "links", () => newButton({ from, to }), (button) => {
    const alike = links.filter((link) => link.health === links[0].health).length;
    const share = alike < links.length && !table.classList.contains("dense") ? ` of ${format.count(links.length)}` : "";
    drawButton(button, { from, to }, `${from} → ${to}`, links, format.count(alike) + share);
  });
}

function drawTiles(links, bands) {
  const ends = links.flatMap((link) => [...new Set([link.from.cluster, link.to.cluster])].map((site) => ({ site, link })));
  const bySite = Map.groupBy(ends, ({ site }) => site);
  const newBand = () => {
    const element = clone("band").firstElementChild;
    useArrowKeys(element.querySelector(".tiles"));
    return element;
  };
  sync(byId("bands"), bands, ([band]) => band, newBand, (element, [band, sites]) => {
    const tiles = element.querySelector(".tiles");
    tiles.ariaLabel = `${format.count(sites.length)} ${band}`;
    setText(element.querySelector("h3"), tiles.ariaLabel);
    sync(tiles, sites, (site) => site, (site) => newButton({ site }), (button, site) => {
      drawButton(button, { site }, site, bySite.get(site).map(({ link }) => link), "");
    });
    keepTabStop(tiles);
  });
}

function newButton(choice) {
  const button = Object.assign(create("button", "cell"), { tabIndex: -1 });
  button.addEventListener("click", () => toggleOnly(choice));
  return button;
}

function drawButton(button, choice, name, links, text) {
  const [worst] = links;
  button.dataset.state = displayState(worst);
  button.dataset.health = worst.health;
  button.ariaLabel = `${name}: ${summarize(links)}`;
  button.ariaPressed = isChosen(choice);
  setText(button, (signs.get(worst.health) ?? "") + text);
}
