// What holds for a page of any trace, at the width of a desktop and of a phone.

import assert from "node:assert/strict";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { DESKTOP, PHONE, Reader, pathOf, truth } from "./browser.js";

export default (test) => {
  for (const name of ["training", "hang", "sampled", "ranks", "names", "comparison"]) {
    test(
      `${name}: caveats come first, links are words, and Tab reaches every part`,
      name,
      DESKTOP,
      async (reader) => {
        assert.ok(statSync(pathOf(`${name}.html`)).size < 5 * 2 ** 20);
        if (name !== "comparison") {
          const { warnings, notes } = truth(name);
          const caveats = [...warnings, ...notes.filter((it) => !it.startsWith("No findings"))];
          assert.equal((await reader.texts("#top .warning, #top .note")).length, caveats.length);
          for (const caveat of caveats)
            assert.ok(await reader.isInView("#top p", caveat.split(/`|--/)[0]), caveat);
        }
        assert.deepEqual(
          (await reader.texts("a")).filter((it) => it.startsWith("--")),
          [],
        );
        assert.doesNotMatch(await reader.text("#top, .next"), /--view/);
        const deadLinks = (links) =>
          links.filter((it) => !document.querySelector(it.getAttribute("href"))).length;
        assert.equal(await reader.frame.$$eval("a", deadLinks), 0);
        assert.match(await reader.text(".licences"), /preact .* \(MIT\).*Permission is hereby granted/);

        await reader.frame.evaluate(() => {
          window.reached = new Set();
          addEventListener("focusin", ({ target }) => reached.add(target));
        });
        await reader.press("Tab", "Enter");
        for (
          let round = 0;
          !(await reader.frame.evaluate(() => reached.has(document.querySelector(".licences summary"))));
          round++
        ) {
          assert.ok(round < 20, "Tab goes round in circles");
          for (let presses = 0; presses < 10; presses++) await reader.page.keyboard.press("Tab");
        }
        // A list or a flame graph is one stop, and arrow keys move within it.
        const missed = await reader.frame.$$eval("main :is(a, button, input, canvas, summary)", (all) => {
          const stop = (it) => it.closest(it.matches("[data-item]") ? "[data-list]" : ".flames") ?? it;
          const stops = new Set([...reached].map(stop));
          return all
            .filter((it) => it.checkVisibility() && !it.disabled && !stops.has(stop(it)))
            .map((it) => it.outerHTML);
        });
        assert.deepEqual(missed, []);
      },
    );

    test(
      `${name}: on a phone the menu leads to rows that show name and figures together`,
      name,
      PHONE,
      async (reader) => {
        const table = name === "comparison" ? "Kernels and copies" : "Kernels";
        assert.equal(await reader.isInView("nav a", table), false);
        await reader.click("nav button");
        await reader.click("nav a", table);
        assert.ok(await reader.isInView("h2", table));
        assert.ok(await reader.isInView("nav button"));
        await reader.tabTo("tbody [data-item]");
        await reader.press("Enter");
        assert.ok(await reader.isInView(".open .whole button"));

        // Every table's first row, opened.
        await reader.frame.$$eval("section:not(:has(.open)) .row:first-child", (rows) =>
          rows.forEach((it) => it.click()),
        );
        await reader.settle();
        assert.equal((await reader.texts(".open")).length, (await reader.texts("table")).length);
        const cut = await reader.frame.$$eval(
          ".row td, .open .whole, .open figure, .open li, .line",
          (all) => {
            return all
              .filter(
                (it) => it.getBoundingClientRect().right > innerWidth || it.scrollWidth > it.clientWidth + 1,
              )
              .map((it) => it.outerHTML);
          },
        );
        assert.deepEqual(cut, []);
        assert.doesNotMatch(await reader.text("section"), /undefined|NaN|\bnull\b|\[object/);
      },
    );
  }

  test("the menu opens and closes by keys", "training", PHONE, async (reader) => {
    await reader.tabTo("nav button");
    await reader.press("Enter", "Tab");
    assert.equal(await reader.focused(), "Summary");
    await reader.press("Escape");
    assert.equal(await reader.isInView("nav a"), false);
    await reader.press("Enter");
    await reader.tabTo("nav a", "Timeline");
    await reader.press("Enter");
    assert.ok(await reader.isInView("h2", "Timeline"));
  });

  test("a filtered page says so, and has no idle time", "filtered", DESKTOP, async (reader) => {
    assert.equal(await reader.page.title(), "training (only kernels matching “nvjet”) · cuscope");
    assert.match(await reader.text("h1"), /only kernels matching “nvjet”/);
    assert.deepEqual(await reader.texts(".tiles, #findings, #idle, #gaps, #utilization, .waiting"), []);
    assert.doesNotMatch(await reader.text("th, .lead, .places, #flame .tools"), /idle|busy \d|gap/i);
    await reader.point(".overview canvas", 0.5, 80);
    assert.doesNotMatch(await reader.text(".overview .readout"), /idle/);
  });

  const framed = readFileSync(pathOf("training.html"), "utf8")
    .replaceAll("&", "&amp;")
    .replaceAll('"', "&quot;");
  const notebook = `notebook-${process.env.BROWSER}`;
  const frame = `<iframe sandbox="allow-scripts" width=1000 height=700 srcdoc="${framed}"></iframe>`;
  writeFileSync(pathOf(`${notebook}.html`), `<!doctype html><meta charset=utf-8>${frame}`);
  const inFrame = async (page) =>
    new Reader(page, await (await page.waitForSelector("iframe")).contentFrame());
  const followsLink = async (reader) => {
    await reader.tabTo("article a", "Show the line");
    await reader.press("Enter");
    assert.match(await reader.focused(), /time\.sleep/);
  };
  test("links work in a notebook's sandboxed frame", notebook, DESKTOP, followsLink, inFrame);
};
