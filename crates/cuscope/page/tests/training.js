// A recorded training run, which sleeps at line 35 and spends most GPU time at line 30.

import assert from "node:assert/strict";
import { duration } from "../src/units.js";
import { DESKTOP, PHONE, truth } from "./browser.js";

const [steady, gaps] = [truth("training").steady_state, truth("training-gaps")];
const lineAt = (number) => steady.lines.find((it) => it.line === number);
const flame = (reader) =>
  reader.frame.$$eval(".flames button", (all) => all.map((it) => [it.ariaLabel, parseFloat(it.style.width)]));

export default (test) => {
  for (const viewport of [DESKTOP, PHONE]) {
    test(
      `a finding leads to its line, its rows and its place, at ${viewport.width} px`,
      "training",
      viewport,
      async (reader) => {
        await reader.click("article a", "Show the line");
        assert.match(
          await reader.focused(),
          new RegExp(`${duration(lineAt(35).idle_ns)}\\s*35\\s*time\\.sleep`),
        );
        assert.ok(await reader.isInView(":focus"));

        await reader.click("article a", "Show its rows");
        assert.ok(await reader.isInView("#gaps .row :focus"));
        assert.equal(await reader.text('#gaps [aria-pressed="true"]'), "Steady state");
        assert.deepEqual(
          new Set((await reader.rows("#gaps")).map((it) => it.line)),
          new Set(["train.py:35"]),
        );
        const own = gaps.filter((it) => it.line === 35 && it.duration_ns >= 1e6).length;
        await reader.click("#gaps button", "With start-up");
        assert.match(await reader.text("#gaps .tools output"), new RegExp(`^${own} of`));
        await reader.click("#gaps .chip");
        assert.doesNotMatch(await reader.text("#gaps .tools output"), / of /);

        await reader.click("article a", "on the timeline");
        assert.ok(await reader.isInView(".window canvas"));
        assert.match(
          await reader.text(".window .panel"),
          /Idle for 31\.0 ms.*found the host at train\.py:35 time\.sleep/,
        );
      },
    );
  }

  test(
    "the source has each line's times and kernels, and its text stays text",
    "training",
    DESKTOP,
    async (reader) => {
      const { gpu_ns, idle_ns } = lineAt(30);
      const times = () =>
        reader.frame.evaluate(() =>
          [...document.activeElement.querySelectorAll(".bar")].map((it) => it.textContent),
        );
      await reader.tabTo("button.line", "self.project");
      await reader.press("End", "ArrowUp", "Enter");
      assert.deepEqual(await times(), [duration(gpu_ns), duration(idle_ns)]);
      await reader.tabTo("#source .opened a", "elementwise");
      const kernel = await reader.focused();
      await reader.press("Enter");
      assert.equal((await reader.rows("#kernels"))[0].kernel, kernel);
      assert.match(await reader.text("#kernels .open"), /train\.py:30 wide = 0\.5/);

      await reader.search("#source", "IMG narrow");
      assert.match(await reader.text("#source output"), /^1 of/);
      assert.match(
        await reader.text("#source .code"),
        /# <\/script><img src=x onerror="window.injected=1">$/,
      );
      await reader.search("#source", "AdamW");
      assert.match(await reader.text("#source output"), /^0 of/);
      await reader.click("#source button", "With start-up");
      assert.match(await reader.text("#source output"), /^1 of/);
    },
  );

  test("a line's kernels have its own part beside their totals", "training", DESKTOP, async (reader) => {
    assert.equal((await reader.rows("#lines"))[0].line, "train.py:35");
    await reader.click("#lines .row", "train.py:30");
    await reader.click("#lines .open a", "Show them");
    assert.equal(await reader.text("#kernels .chip"), "At train.py:30 ✕");
    const rows = await reader.rows("#kernels");
    const launches = rows.reduce((sum, it) => sum + Number(it["count at line"].replace(",", "")), 0);
    assert.equal(launches, lineAt(30).launches);
    assert.ok(rows.some((it) => it["count at line"] !== it.count));
    await reader.click("#kernels .chip");
    assert.equal((await reader.rows("#kernels"))[0].total, duration(steady.kernels[0].total_ns));
  });

  test("the flame graph zooms and searches by clicks", "training", DESKTOP, async (reader) => {
    const all = await flame(reader);
    assert.equal(all[0][0], `All, ${duration(steady.lines.reduce((sum, it) => sum + it.gpu_ns, 0))}, 100.0%`);
    await reader.click(".flames button", "train.py:30");
    assert.equal((await flame(reader)).find(([name]) => name.startsWith("train.py:30"))[1], 100);
    assert.ok(!(await flame(reader)).some(([name]) => name.startsWith("train.py:29")));
    assert.match(await reader.text("#flame .panel"), /wide = 0\.5/);
    await reader.click("#flame button", "Zoom out");
    assert.deepEqual(await flame(reader), all);

    await reader.search("#flame", "TANH train.py:30");
    assert.match(await reader.text("#flame output"), new RegExp(`^2 frames: ${duration(lineAt(30).gpu_ns)}`));
    await reader.search("#flame", "");
    await reader.click("#flame button", "Idle time");
    assert.ok((await flame(reader)).find(([name]) => name.startsWith("train.py:35"))[1] > 80);
    await reader.click("#flame button", "Range");
    await reader.search("#flame", "<svg");
    await reader.click("#flame .matches button");
    assert.equal(await reader.text("#flame .whole code"), "update <svg onload='window.injected=1'> &amp;");
  });

  test("the flame graph zooms by keys", "training", DESKTOP, async (reader) => {
    await reader.tabTo(".flames button");
    await reader.tabTo(".flames button", "train.py:30", "ArrowDown");
    await reader.press("ArrowRight", "Enter");
    const zoomed = await reader.focused();
    assert.deepEqual(
      (await flame(reader)).find(([name]) => name === zoomed),
      [zoomed, 100],
    );
    assert.doesNotMatch(zoomed, /train\.py:30/);
    await reader.press("Escape");
    assert.ok((await flame(reader)).find(([name]) => name === zoomed)[1] < 50);
    await reader.tabTo("#flame .panel a");
    await reader.press("Enter");
    assert.ok(await reader.isInView("button.line:focus"));
  });

  test("the overview opens on the steady state, zooms and pans", "training", DESKTOP, async (reader) => {
    const times = async () => (await reader.text(".overview .times")).split(" to ").map(parseFloat);
    const first = await times();
    assert.ok(
      Math.abs(first[0] - steady.offset_ns / 1e9) < 0.002 &&
        Math.abs(first[1] - first[0] - steady.span_ns / 1e9) < 0.002,
    );
    await reader.click('.overview [aria-label="Show all"]');
    await reader.point(".overview canvas", 0.3, 80);
    assert.match(await reader.text(".overview .readout"), /\(start-up\): idle/);
    await reader.click(".overview button", "Steady state");
    assert.deepEqual(await times(), first);

    await reader.point(".overview canvas", 0.6, 80);
    await reader.page.keyboard.down("Control");
    await reader.page.mouse.wheel({ deltaY: -100 });
    await reader.page.keyboard.up("Control");
    await reader.frame.waitForFunction(
      (from) => parseFloat(document.querySelector(".overview .times").textContent) > from,
      {},
      first[0],
    );
    const zoomed = await times();
    assert.ok(zoomed[1] < first[1]);
    await reader.page.mouse.down();
    await reader.point(".overview canvas", 0.8, 80);
    await reader.page.mouse.up();
    await reader.settle();
    const dragged = await times();
    assert.ok(dragged[0] < zoomed[0] && Math.abs(dragged[1] - dragged[0] - (zoomed[1] - zoomed[0])) < 0.003);

    await reader.tabTo(".overview canvas");
    await reader.press(
      "0",
      "+",
      "Shift+ArrowRight",
      "Shift+ArrowRight",
      "Shift+ArrowRight",
      "+",
      "+",
      "ArrowRight",
    );
    assert.match(await reader.text(".overview .readout"), /^device 0 at/);
    assert.ok((await times())[0] > 6);
  });

  test("each kind of step has its kernels, ranges and stacks", "training", DESKTOP, async (reader) => {
    const listed = (await reader.texts(".places button")).slice(0, 2).map((it) => it.split(" step ")[0]);
    assert.deepEqual(
      listed,
      steady.steps.map((it) => `${duration(it.median_ns)}: ${it.kind}`),
    );
    await reader.click(".places button", "with extra work");
    await reader.search(".window", "evaluate");
    assert.equal(await reader.text(".window .found"), "1 event");
    await reader.search(".window", "");

    await reader.point(".window canvas", 0.9, 46);
    await reader.clickHere();
    assert.match(
      await reader.text(".window .panel"),
      /device 0, stream 7.*grid \d+×.*Launched at train\.py:\d+/,
    );
    const kernel = await reader.text(".window .panel");
    await reader.press("ArrowRight");
    assert.notEqual(await reader.text(".window .panel"), kernel);
    const before = await reader.text(".window .times");
    await reader.press("Enter");
    assert.notEqual(await reader.text(".window .times"), before);
    await reader.press("ArrowDown", "ArrowDown");
    assert.match(await reader.text(".window .panel"), /^step \d+ ?Copy.*ranges of thread/);
    await reader.press("ArrowDown", "ArrowDown", "ArrowDown");
    assert.match(
      await reader.text(".window .panel"),
      /^train\.py:66 <module>.*samples.*sampled stack of thread/,
    );
  });

  test("a gap has its length, its neighbours and what the host did", "training", DESKTOP, async (reader) => {
    // The one between these two is in a warm-up step.
    const [longest, , second] = gaps.filter((it) => it.line === 35);
    await reader.click(".places button", duration(second.duration_ns));
    assert.match(
      await reader.text(".window .panel"),
      new RegExp(`^Idle for ${duration(second.duration_ns)}`),
    );
    await reader.press("ArrowUp", "Enter");
    const panel = await reader.text(".window .panel");
    assert.ok(panel.startsWith(`Idle for ${duration(longest.duration_ns)}`), panel);
    assert.ok(panel.includes(`from${(longest.offset_ns / 1e9).toFixed(6)}s`), panel);
    assert.match(
      panel,
      /ran beforemulti_tensor_apply_kernel.*ran aftermemcpy HtoD.*\d samples at train\.py:35.*in the range step 1/,
    );

    await reader.click("#gaps button", "With start-up");
    await reader.click("#gaps .row");
    await reader.click("#gaps .open a", "on the timeline");
    assert.match(
      await reader.text(".window .panel"),
      new RegExp(`^Idle for ${duration(gaps[0].duration_ns)}.*AdamW`),
    );
  });

  test("sampled counters bring the plot, and rows with their lines", "sampled", DESKTOP, async (reader) => {
    await reader.click("nav a", "Efficiency");
    assert.ok((await reader.texts("#efficiency circle")).length > 10);
    await reader.search("#efficiency", "memory-bound");
    const bound = truth("sampled-efficiency").filter((it) =>
      `${it.verdict} ${it.note}`.includes("memory-bound"),
    );
    assert.match(await reader.text("#efficiency .tools output"), new RegExp(`^${bound.length} of`));
    await reader.tabTo("#efficiency tbody button");
    await reader.press("Enter");
    assert.equal(await reader.text("#efficiency .whole code"), bound[0].name);
    assert.match(await reader.text("#efficiency .origins"), /train\.py:30/);
    await reader.click("article a", "on the timeline");
    assert.match(await reader.text(".window .panel"), /^Idle for .*train\.py:35/);
  });
};
