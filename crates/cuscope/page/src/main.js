// Replaces the plain HTML of each section with what its data shows.

import { h, render } from "../libraries/index.js";
import { data } from "./data.js";
import { DifferentialFlame, Flame } from "./flame.js";
import { startNavigation } from "./navigation.js";
import { Source } from "./source.js";
import { Table } from "./table.js";
import { Timeline } from "./timeline.js";

const COMPONENTS = {
  table: Table,
  source: Source,
  flame: Flame,
  differential: DifferentialFlame,
  timeline: Timeline,
};

startNavigation();
for (const live of document.querySelectorAll(".live")) {
  const { id } = live.closest("section");
  live.replaceChildren();
  render(h(COMPONENTS[data[id].type], { id }), live);
}
// Scroll to the section in the URL again, because the sections have grown since the page loaded.
document.getElementById(location.hash.slice(1))?.scrollIntoView();
document.documentElement.dataset.ready = "";
