// A benchmark: how long the pages that are named take from the start of loading until they are drawn.

import { statSync } from "node:fs";
import { DESKTOP, launch, pathOf, visit } from "./browser.js";

const RUNS = 5;
const browser = await launch();
for (const name of process.argv.slice(2)) {
  const times = [];
  const measure = async (reader) => times.push(await reader.frame.evaluate(() => performance.now()));
  while (times.length < RUNS) await visit(browser, name, DESKTOP, measure);
  const [least, , median, , most] = times.sort((a, b) => a - b).map((ms) => (ms / 1000).toFixed(2));
  const size = (statSync(pathOf(`${name}.html`)).size / 2 ** 20).toFixed(2);
  console.log(`${name}: ${size} MiB, ${median} s (${least} to ${most}) in ${await browser.version()}`);
}
await browser.close();
