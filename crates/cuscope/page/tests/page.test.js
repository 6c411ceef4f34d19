// Runs all the suites in one browser, which takes longer to start than most of them take to pass.

import { after, before, describe, it } from "node:test";
import { launch, visit } from "./browser.js";
import comparison from "./comparison.js";
import everyPage from "./every-page.js";
import ranks from "./ranks.js";
import tables from "./tables.js";
import training from "./training.js";

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

const test = (claim, ...visiting) => it(claim, { timeout: 240_000 }, () => visit(browser, ...visiting));

for (const [name, suite] of Object.entries({ everyPage, training, tables, ranks, comparison })) {
  describe(`${name} in ${process.env.BROWSER}`, () => suite(test));
}
