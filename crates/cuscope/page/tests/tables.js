// Tables, mostly on a job with 5,000 kernels whose names are alike or are markup.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { printable } from "../src/units.js";
import { DESKTOP, PHONE, pathOf, truth } from "./browser.js";

const { kernels } = truth("names");
const scrolled = (reader) => reader.frame.$eval("#kernels .table", (it) => it.scrollTop);

export default (test) => {
  test("figures read as on the command line", "training", DESKTOP, async (reader) => {
    await reader.click("#kernels .row button");
    await reader.press("Enter", "End");
    const printed = readFileSync(pathOf("training-kernels.txt"), "utf8")
      .split("\n")
      .map((line) => line.trim().split(/ {2,}/));
    const [headings, rows] = [printed[0].slice(0, -1), await reader.rows("#kernels")];
    assert.ok(rows.length > 50 && headings.includes("p99"));
    assert.deepEqual(
      rows.map((row) => headings.map((it) => row[it])),
      printed.slice(1, rows.length + 1).map((it) => it.slice(0, headings.length)),
    );
  });

  test("sorting sees every row, and scrolls to the top", "names", DESKTOP, async (reader) => {
    assert.equal(await reader.text("#kernels .tools output"), "5,000 rows");
    await reader.click("#kernels .row button");
    await reader.press("End", "End");
    assert.ok((await scrolled(reader)) > 1000);
    await reader.click("#kernels th button", "count");
    const [first] = await reader.rows("#kernels");
    assert.deepEqual([first.kernel, first.count, await scrolled(reader)], ["tiny", "400", 0]);
    await reader.press("Enter");
    assert.equal((await reader.rows("#kernels"))[0].count, "4");
    await reader.press("ArrowRight", "Enter", "Enter");
    assert.equal((await reader.rows("#kernels"))[0].kernel, "tiny");
    assert.deepEqual(await reader.texts('#kernels [aria-sort="ascending"]'), ["total"]);
  });

  test("on a phone, rows sort and more of them can be shown", "names", PHONE, async (reader) => {
    await reader.click("#kernels th button", "count");
    const rows = await reader.rows("#kernels");
    assert.ok(rows[0].kernel === "tiny" && (await reader.isInView("#kernels .row")));
    await reader.click("#kernels .more");
    assert.ok((await reader.rows("#kernels")).length > rows.length);
    assert.equal((await reader.focused()).trim(), (await reader.rows("#kernels"))[rows.length].kernel);
  });

  test(
    "a filter takes several words, sees whole names and counts its matches",
    "names",
    DESKTOP,
    async (reader) => {
      await reader.search("#kernels", "scale_12 RIGHT offsetcalc");
      const expected = kernels.filter((it) => it.name.includes("right::scale_12")).length;
      assert.equal(await reader.text("#kernels .tools output"), `${expected} of 5,000 rows`);
      await reader.search("#kernels", "scale_77<");
      const labels = (await reader.rows("#kernels")).map((it) => it.kernel).sort();
      assert.deepEqual(labels, ["scale_77<float, 77> [left]", "scale_77<float, 77> [right]"]);
      await reader.search("#kernels", "nothing (like) [this]");
      assert.equal(await reader.text("#kernels .tools output"), "0 of 5,000 rows");
    },
  );

  test("a row opens to its whole name, its histogram and its lines", "names", DESKTOP, async (reader) => {
    await reader.search("#kernels", "left::scale_2000<");
    await reader.tabTo("#kernels tbody button");
    await reader.press("Enter");
    const { name } = kernels.find((it) => it.name.includes("left::scale_2000<"));
    assert.equal(await reader.text("#kernels .whole code"), name);
    await reader.tabTo(".bins span");
    assert.match(await reader.text("#kernels .histogram output"), /µs to .*: \d times?/);
    await reader.tabTo("#kernels .origins a");
    assert.match(await reader.text("#kernels .origins li"), /4 launches ?<i>train\.py:100 run\(100\)/);
    await reader.press("Enter");
    assert.match(await reader.focused(), /run\(100\) {2}# line\\nbreak/);
    await reader.click("#kernels .open a", "flame graph");
    assert.equal(await reader.text("#flame .whole code"), name);
    await reader.click("#kernels .whole button");
    assert.equal(await reader.pasted(), name);
  });

  test("names that are markup are shown and copied as they are", "names", DESKTOP, async (reader) => {
    const hostile = kernels.filter((it) => !/^(void|tiny)/.test(it.name));
    assert.equal(hostile.length, 6);
    for (const { name } of hostile) {
      await reader.search(
        "#kernels",
        name.includes("\n") ? "reversed" : name.includes("核") ? "ЯДРО" : name.slice(0, 12),
      );
      await reader.click("#kernels .row");
      assert.deepEqual(await reader.texts("#kernels .whole code"), [printable(name)]);
      if (name.includes("\0")) continue;
      await reader.click("#kernels .whole button");
      assert.equal(await reader.pasted(), name);
    }
    await reader.search("#flame", "injected");
    await reader.click("#flame .matches button");
    await reader.click("article a", "on the timeline");
    assert.match(
      await reader.text(".window .panel"),
      /^Idle for 400 ms.*ran beforetiny.*<i>train\.py:7 run\(7\) # "><img/,
    );
  });
};
