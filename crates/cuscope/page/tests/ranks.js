// A recorded hang of 4 ranks, and a job of 64 whose rank 37 is late.

import assert from "node:assert/strict";
import { DESKTOP, PHONE } from "./browser.js";

export default (test) => {
  for (const viewport of [DESKTOP, PHONE]) {
    test(
      `a hang leads to the absent rank and its line, at ${viewport.width} px`,
      "hang",
      viewport,
      async (reader) => {
        assert.match(await reader.text("article h3"), /^Hang: rank 2 never arrived/);
        await reader.click("article a", "Show the line");
        assert.match(await reader.focused(), /47\s*time\.sleep\(100\)/);
        await reader.click("article a", "Show its rows");
        assert.equal((await reader.focused()).trim(), "rank 2");
        assert.deepEqual(
          (await reader.rows("#hang")).map((it) => it.role),
          ["absent", "waits"],
        );
        await reader.click("article a", "on the timeline");
        assert.match(
          await reader.text(".window .panel"),
          /^job\.py:47 misbehave.*about 6\.29 s.*rank 2, sampled stack/,
        );
        await reader.point(".overview canvas", 0.8, 80);
        assert.match(await reader.text(".overview .readout"), /no GPU work finished\): nothing recorded/);
      },
    );

    test(
      `a straggler among 64 ranks leads to its row and its wait, at ${viewport.width} px`,
      "ranks",
      viewport,
      async (reader) => {
        await reader.tabTo("article a", "Show its rows");
        await reader.press("Enter");
        assert.equal((await reader.focused()).trim(), "37");
        await reader.click("article a", "on the timeline");
        assert.match(await reader.text(".window h3"), /20\.0 ms late, rank 37/);
        assert.match(await reader.text(".window .scope"), /leaves out 60 other ranks/);
        assert.match(
          await reader.text(".window .panel"),
          /^Idle for 20\.5 ms.*train\.py:5 .*rank 37, device 0/,
        );
      },
    );
  }

  test("communication that compute hides is shown, for any of 64 ranks", "ranks", DESKTOP, async (reader) => {
    assert.match(await reader.text(".tiles .overlap"), /Compute with communication.*3\.07 s/);
    await reader.tabTo(".overview canvas");
    await reader.press("+", "+", "+", ...Array(63).fill("ArrowDown"));
    const readouts = [];
    for (let presses = 0; presses < 40; presses++) {
      await reader.press("ArrowRight");
      readouts.push(await reader.text(".overview .readout"));
    }
    assert.ok(readouts.every((it) => it.startsWith("rank 63, device 0")));
    assert.ok(
      readouts.some((it) => it.endsWith("compute with communication 100%")),
      readouts.join("\n"),
    );
    assert.ok(readouts.some((it) => it.endsWith("communication alone 100%")));
    await reader.search("#steps", "rank 3 step=1");
    assert.match(await reader.text("#steps .tools output"), /^1 of 768 rows/);
    await reader.click("article a", "Gaps table for rank 37");
    assert.deepEqual(new Set((await reader.rows("#gaps")).map((it) => it.rank)), new Set(["37"]));
  });
};
