// Groups sites into bands, each of which is one row and one column of the matrix.

import { byName } from "./health.js";

const mostBands = 16; // as many columns as fit beside the totals
const fewestSpokes = 6; // fewer are worth a row each

// groupSites returns {bands, bandOf}. The bands map a name to its sites, with the sidecar's own first. Most
// bands are one site, and have its name.
export function groupSites(links, here) {
  const neighbours = neighboursOf(links);
  const sites = [...neighbours.keys()].sort((a, b) => (b === here) - (a === here) || byName(a, b));
  const band = new Map(sites.map((site) => [site, site]));

  // Sites that have the same neighbours are the spokes of those hubs.
  if (sites.length > mostBands) {
    const hubsOf = (site) => [...neighbours.get(site)].sort(byName).join(", ");
    for (const [hubs, spokes] of Map.groupBy(sites.filter((site) => site !== here), hubsOf)) {
      if (hubs && spokes.length >= fewestSpokes) spokes.forEach((site) => band.set(site, `spokes of ${hubs}`));
    }
  }

  // If that is not enough, the bands with the fewest neighbours become one.
  const group = () => Map.groupBy(sites, (site) => band.get(site));
  const weight = (members) => (members[0] === here ? Infinity : members.reduce((sum, site) => sum + neighbours.get(site).size, 0));
  const ranked = [...group().values()].sort((a, b) => weight(b) - weight(a));
  if (ranked.length > mostBands) ranked.slice(mostBands - 1).flat().forEach((site) => band.set(site, "other sites"));

  return { bands: group(), bandOf: (site) => band.get(site) };
}

function neighboursOf(links) {
  const neighbours = new Map(links.flatMap(({ from, to }) => [[from.cluster, new Set()], [to.cluster, new Set()]]));
  for (const { from, to } of links.filter(({ from, to }) => from.cluster !== to.cluster)) {
    neighbours.get(from.cluster).add(to.cluster);
    neighbours.get(to.cluster).add(from.cluster);
  }
  return neighbours;
}
