// Opens the pages in the folder $PAGES in the browser that $BROWSER names: chromium or firefox.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

export const DESKTOP = { width: 1400, height: 900 };
export const PHONE = { width: 390, height: 800 };

export const pathOf = (name) => resolve(process.env.PAGES, name);

/** What the command line says of the same trace. */
export const truth = (name) => JSON.parse(readFileSync(pathOf(`${name}.json`), "utf8"));

/** Firefox loads a font of its own for search fields. */
const isBrowsers = (request) => request.url().startsWith("data:font/");

export function launch() {
  const isFirefox = process.env.BROWSER === "firefox";
  const names = isFirefox ? process.env.FIREFOX || "firefox-esr firefox" : process.env.CHROMIUM || "chromium";
  const found = execFileSync("bash", ["-c", "command -v $0 | head -1", names], { encoding: "utf8" }).trim();
  assert.ok(found, `no browser is called ${names}`);
  if (isFirefox) return puppeteer.launch({ browser: "firefox", executablePath: found, timeout: 120_000 });
  const args = ["--disable-gpu", "--disable-quic", ...(process.getuid() === 0 ? ["--no-sandbox"] : [])];
  return puppeteer.launch({ executablePath: found, args, timeout: 120_000 });
}

/** A page as its reader uses it. Each action waits until the page has drawn its result. */
export class Reader {
  constructor(page, frame = page.mainFrame()) {
    Object.assign(this, { page, frame });
  }

  settle() {
    return this.frame.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  }

  /** The first element that `selector` finds, and whose text has `words`. */
  async find(selector, words = "") {
    const has = (selector, words) =>
      [...document.querySelectorAll(selector)].find((it) => it.textContent.includes(words));
    const element = (await this.frame.evaluateHandle(has, selector, words)).asElement();
    assert.ok(element, `nothing is ${selector} with "${words}"`);
    return element;
  }

  async click(selector, words) {
    const element = await this.find(selector, words);
    await element.evaluate((it) => it.scrollIntoView({ block: "center", inline: "nearest" }));
    // A link that wraps has its middle outside itself.
    const { x, y } = await element.evaluate((it) => {
      const [box, own] = [it.getBoundingClientRect(), it.getClientRects()[0]];
      return {
        x: own.x - box.x + Math.min(own.width / 2, 40),
        y: own.y - box.y + Math.min(own.height / 2, 10),
      };
    });
    const box = await element.boundingBox();
    await this.page.mouse.click(box.x + x, box.y + y);
    await this.settle();
  }

  /** Moves the mouse to `x` of a canvas's width and `y` pixels from its top. */
  async point(selector, x, y) {
    const element = await this.find(selector);
    await element.evaluate((it) => it.scrollIntoView({ block: "center" }));
    const box = await element.boundingBox();
    await this.page.mouse.move(Math.round(box.x + x * box.width), Math.round(box.y + y));
    await this.settle();
  }

  async clickHere() {
    await this.page.mouse.down();
    await this.page.mouse.up();
    await this.settle();
  }

  /** Keys such as `Enter` or `Shift+Tab`. */
  async press(...keys) {
    for (const key of keys) {
      const [last, ...held] = (key.length > 1 ? key.split("+") : [key]).reverse();
      for (const it of held) await this.page.keyboard.down(it);
      await this.page.keyboard.press(last);
      for (const it of held) await this.page.keyboard.up(it);
      await this.settle();
    }
  }

  /** Presses Tab, or `key`, until the focus is on such an element. */
  async tabTo(selector, words = "", key = "Tab") {
    for (let presses = 0; presses < 150; presses++) {
      const isThere = (selector, words) =>
        document.activeElement.matches(selector) && document.activeElement.textContent.includes(words);
      if (await this.frame.evaluate(isThere, selector, words)) return;
      await (key === "Tab" ? this.page.keyboard.press(key) : this.press(key));
    }
    assert.fail(`${key} does not reach ${selector} with "${words}"`);
  }

  /** Types `words` in place of what the search field of `section` has. */
  async search(section, words) {
    await this.click(`${section} input`);
    await this.press("Control+a", "Backspace");
    await this.page.keyboard.type(words);
    await this.settle();
  }

  texts(selector) {
    return this.frame.$$eval(selector, (all) => all.map((it) => it.textContent.replace(/\s+/g, " ").trim()));
  }

  async text(selector) {
    return (await this.texts(selector)).join(" ");
  }

  /** The rows that a table shows, each with its cells by heading. */
  rows(section) {
    return this.frame.$$eval(`${section} .row`, (rows) =>
      rows.map((row) =>
        Object.fromEntries([...row.cells].map((it) => [it.dataset.title, it.textContent.trim()])),
      ),
    );
  }

  focused() {
    return this.frame.evaluate(
      () => document.activeElement.getAttribute("aria-label") ?? document.activeElement.textContent,
    );
  }

  async isInView(selector, words) {
    return (await this.find(selector, words)).evaluate((it) => {
      const { top, left, right, height } = it.getBoundingClientRect();
      return (
        height > 0 &&
        top >= -1 &&
        top + Math.min(height, 20) <= innerHeight + 1 &&
        left >= 0 &&
        right <= innerWidth
      );
    });
  }

  /** What the clipboard holds, by pasting it. */
  async pasted() {
    await this.frame.evaluate(() => {
      const field = document.body.appendChild(document.createElement("textarea"));
      field.focus({ preventScroll: true });
    });
    await this.press("Control+v");
    return this.frame.$eval("textarea", (field) => (field.remove(), field.value));
  }
}

/** Has `use` read a page, which must raise no error, ask for nothing, run no name and fit its width. */
export async function visit(browser, name, viewport, use, readerOf = async (page) => new Reader(page)) {
  const [page, problems, url] = [await browser.newPage(), [], pathToFileURL(pathOf(`${name}.html`)).href];
  try {
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("console", (message) => problems.push(message.text()));
    page.on(
      "request",
      (request) => request.url() === url || isBrowsers(request) || problems.push(request.url()),
    );
    await page.setViewport(viewport);
    await page.goto(url);
    const reader = await readerOf(page);
    await reader.frame.waitForSelector("html[data-ready]");
    await reader.settle();
    await use(reader);
    const state = () => ({
      injected: "injected" in window,
      markup: document.querySelectorAll("img, [onload], [onerror], script").length,
      overflows: document.documentElement.scrollWidth > innerWidth,
    });
    assert.deepEqual(await reader.frame.evaluate(state), { injected: false, markup: 2, overflows: false });
  } finally {
    await page.close();
    assert.deepEqual(problems, []);
  }
}
