// A histogram of durations.

import { html, useState } from "../libraries/index.js";
import { ArrowList } from "./controls.js";
import { counted, duration, sum } from "./units.js";

/**
 * `edges` may be only the outer two, between which the others are evenly spaced on a log scale.
 * @type {(props: { title: string, edges: number[], counts: number[] }) => any}
 */
export function Histogram({ title, edges, counts }) {
  const [chosen, choose] = useState(null);
  const edge = (/** @type {number} */ at) =>
    edges.length > counts.length ? edges[at] : edges[0] * (edges[1] / edges[0]) ** (at / counts.length);
  const words = (/** @type {number} */ at) =>
    `${duration(edge(at))} to ${duration(edge(at + 1))}: ${counted(counts[at], "time")}`;
  const tallest = Math.max(...counts);
  // A rare slow launch is what one looks for, so no bar is too low to see.
  const bar = (/** @type {number} */ count, /** @type {number} */ at) =>
    count === 0
      ? html`<span />`
      : html`<span data-item role="img" aria-label=${words(at)} style=${`--bar:${Math.max(4, (100 * count) / tallest)}%`}
          onFocus=${() => choose(at)} onPointerEnter=${() => choose(at)} />`;
  return html`<figure class="histogram">
    <figcaption>${title}, on a log scale</figcaption>
    <${ArrowList} class="bins">${counts.map(bar)}<//>
    <footer>
      <span>${duration(edge(0))}</span>
      <output>${chosen == null ? counted(sum(counts, Number), "time") : words(chosen)}</output>
      <span>${duration(edge(counts.length) - 1)}</span>
    </footer>
  </figure>`;
}
