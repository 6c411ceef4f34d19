// The page of `diff`, on the training run before and after its two lines were mended.

import assert from "node:assert/strict";
import { duration } from "../src/units.js";
import { DESKTOP, truth } from "./browser.js";

const rows = truth("comparison");

/** The label of the first frame with these words, and whether its colour is red, blue or grey. */
async function frame(reader, words) {
  return reader.frame.$$eval(
    ".flames button",
    (all, words) => {
      const own = all.find((it) => it.ariaLabel.includes(words));
      const pen = document.createElement("canvas").getContext("2d");
      pen.fillStyle = own && getComputedStyle(own).backgroundColor;
      pen.fillRect(0, 0, 1, 1);
      const [red, , blue] = pen.getImageData(0, 0, 1, 1).data;
      return own && [own.ariaLabel, red > blue + 30 ? "red" : blue > red + 30 ? "blue" : "grey"];
    },
    words,
  );
}

export default (test) => {
  test(
    "the flame graph colours what changed, and agrees with the tables",
    "comparison",
    DESKTOP,
    async (reader) => {
      const times = (row) => `${duration(row.base_ns)} → ${duration(row.new_ns)}`;
      assert.deepEqual(await frame(reader, "All"), [`All, ${times(rows[0])}, faster, -27.5%`, "blue"]);
      assert.equal((await frame(reader, "train.py:28"))[1], "grey");
      await reader.click(".flames button", "lines that changed");
      assert.match(
        await reader.text("#flame .panel"),
        /Base: train\.py:30 wide = 0\.5.*New: train\.py:29 wide = functional\.gelu/,
      );
      assert.match((await frame(reader, "GeluBackward")).join(), /appeared,red$/);
      assert.match((await frame(reader, "tanh")).join(), /vanished,blue$/);

      await reader.click("#flame .choice button", "New");
      assert.equal(await frame(reader, "vanished"), undefined);
      await reader.search("#flame", "gelucuda");
      const gelu = rows.find((it) => it.name.includes("GeluCUDA"));
      assert.match(await reader.text("#flame output"), new RegExp(`: ${duration(gelu.new_ns)},`));
      await reader.tabTo(".matches button");
      await reader.press("Enter", "ArrowUp");
      assert.match(await reader.focused(), /^Block\.forward \(lines that changed\).*faster/);
    },
  );

  test("tables begin with what changed, and hold the rest", "comparison", DESKTOP, async (reader) => {
    assert.match(await reader.text("#top"), /training → mended.*-74\.2%.*Passed:/);
    assert.match(
      await reader.text(".changes li:first-child"),
      /^-29\.0 ms of idle time a step at train\.py:35 .*sleep/,
    );
    const [first] = await reader.rows("#idle-time-by-line");
    assert.deepEqual([first.line, first.verdict], ["train.py:35 of the base run", "vanished"]);
    assert.equal((await reader.rows("#gpu-time-by-line")).length, 2);
    await reader.click("#gpu-time-by-line .row");
    await reader.click("#gpu-time-by-line .open a", "flame graph");
    assert.match(await reader.text("#flame .panel"), /Base: train\.py:30 wide = 0\.5/);
    await reader.tabTo("#gpu-time-by-line .chip");
    await reader.press("Enter");
    await reader.page.keyboard.type("<img");
    await reader.settle();
    assert.deepEqual(
      (await reader.rows("#gpu-time-by-line")).map((it) => [it.line, it.verdict, it.was]),
      [["train.py:30", "same", "31"]],
    );
  });
};
