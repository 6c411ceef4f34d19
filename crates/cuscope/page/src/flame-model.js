// The trees behind flame graphs: which frames they show, and where.

import { hierarchy, partition } from "../libraries/index.js";
import { frameLabel, frameWords, frames, place, text } from "./data.js";
import { sum } from "./units.js";

/**
 * A frame, with the `values` of all beneath it. `sides` has a comparison's lines in each run.
 * @import { Frame } from "./data.js"
 * @typedef {{ file: ?number, number: ?number, source: ?number }} SideLine
 * @typedef {{ parent: ?number, frame: ?Frame, values: any[], sides?: SideLine[][], isMatched?: boolean }} FlameNode
 * @typedef {FlameNode & { children: Branch[] }} Branch
 * @typedef {import("d3-hierarchy").HierarchyRectangularNode<Branch>} Box
 */

/** @type {(rows: any[][]) => FlameNode[]} */
export function nodesOfReport(rows) {
  return rows.map(([parent, frame, ...values]) => ({ parent, frame: frames[frame], values }));
}

/** @type {(rows: any[][]) => FlameNode[]} */
export function nodesOfComparison(rows) {
  return rows.map(([parent, frame, values, lines, isMatched]) => {
    const sides = lines.map((side) => side.map(([file, number, source]) => ({ file, number, source })));
    return { parent, frame: frames[frame], values, sides, isMatched };
  });
}

/** @type {(node: FlameNode) => string} */
export function nodeLabel({ frame, sides, isMatched }) {
  const [base, later] = sides ?? [[], []];
  const shown = later.length ? later : base;
  if (shown.length === 0) return frame ? frameLabel(frame) : "All";
  const isSeveral = !isMatched && base.length + later.length > 1;
  return isSeveral ? `${frameLabel(frame)} (lines that changed)` : `${place(shown[0])} ${frameLabel(frame)}`;
}

/** @type {(node: FlameNode) => string} */
export function nodeWords(node) {
  const sides = (node.sides ?? []).flat().flatMap((line) => [place(line), text(line.source)]);
  return [frameWords(node.frame), ...sides].join("\n");
}

/**
 * The nodes that are `kept`, each beneath its nearest kept caller, and laid out from 0 to 1. Nodes
 * of the same frame that become siblings are merged, unless they have verdicts, which cannot be summed.
 * @type {(all: any[], nodes: FlameNode[], weigh: (values: any[]) => number, kept: (node: FlameNode) => boolean) => Box}
 */
export function layOut(all, nodes, weigh, kept) {
  const branch = (node) => ({ ...node, children: [], byFrame: new Map() });
  const root = branch({ parent: null, frame: null, values: all });
  const homes = [];
  for (const node of nodes) {
    const parent = homes[node.parent] ?? root;
    let home = parent;
    if (weigh(node.values) > 0 && kept(node)) {
      home = node.sides ? undefined : parent.byFrame.get(node.frame);
      if (home) {
        home.values = home.values.map((value, at) => value + node.values[at]);
      } else {
        parent.children.push((home = branch(node)));
        parent.byFrame.set(node.frame, home);
      }
    }
    homes.push(home);
  }
  const own = (/** @type {Branch} */ it) =>
    Math.max(0, weigh(it.values) - sum(it.children, (child) => weigh(child.values)));
  return partition()(
    hierarchy(root)
      .sum(own)
      .sort((a, b) => b.value - a.value),
  );
}

/**
 * The results of a search: the outermost matching boxes, whose times can be summed; all matching boxes;
 * and, in `above`, the matching boxes together with their ancestors.
 * @type {(root: Box, matches: (node: FlameNode) => boolean) => { outermost: Box[], all: Set<Box>, above: Set<Box> }}
 */
export function findBoxes(root, matches) {
  const [outermost, all, inside] = [[], new Set(), new Set()];
  root.eachBefore((box) => {
    const isMatch = box.parent && matches(box.data);
    if (isMatch) all.add(box);
    if (isMatch && !inside.has(box.parent)) outermost.push(box);
    if (isMatch || inside.has(box.parent)) inside.add(box);
  });
  const above = new Set(all);
  for (const box of above) if (box.parent) above.add(box.parent);
  return { outermost: outermost.sort((a, b) => b.value - a.value), all, above };
}

/**
 * The box that an arrow key leads to, within the part that is `zoomed`.
 * @type {(box: Box, key: string, zoomed: Box) => Box | undefined}
 */
export function neighbour(box, key, zoomed) {
  if (key === "ArrowUp") return box.parent;
  if (key === "ArrowDown")
    return box.depth < zoomed.depth ? zoomed.ancestors().at(-box.depth - 2) : box.children?.[0];
  const level = zoomed.descendants().filter((it) => it.depth === box.depth);
  return level[level.indexOf(box) + (key === "ArrowRight" ? 1 : -1)];
}
