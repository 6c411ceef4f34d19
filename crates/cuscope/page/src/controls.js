// The small parts that several sections are made of.

import { html, useLayoutEffect, useRef, useState } from "../libraries/index.js";
import { SCOPES, place, rawText, text } from "./data.js";
import { Link } from "./navigation.js";
import { duration } from "./units.js";

/** @import { Line } from "./data.js" */

/**
 * A control that picks one of `options`. It is not shown if there are fewer than two.
 * @type {(props: { name: string, options: string[], value: string, onChange: (value: string) => void }) => any}
 */
export function Choice({ name, options, value, onChange }) {
  const option = (/** @type {string} */ it) =>
    html`<button aria-pressed=${it === value} onClick=${() => onChange(it)}>${it}</button>`;
  return (
    options.length > 1 &&
    html`<div class="choice" role="group" aria-label=${name}>${options.map(option)}</div>`
  );
}

/** @type {(props: { value: string, onChange: (scope: string) => void }) => any} */
export function ScopeChoice({ value, onChange }) {
  const choose = (/** @type {string} */ words) =>
    onChange(Object.keys(SCOPES).find((it) => SCOPES[it] === words));
  return html`<${Choice} name="Time covered" options=${Object.values(SCOPES)} value=${SCOPES[value]} onChange=${choose} />`;
}

/** @type {(props: { name: string, value: string, onChange: (value: string) => void }) => any} */
export function Search({ name, value, onChange }) {
  return html`<input type="search" placeholder=${name} aria-label=${name} value=${value} spellcheck=${false}
    autocapitalize="off" onInput=${(event) => onChange(event.target.value)} />`;
}

/**
 * Shows the filter that a link has applied to a section, with a button that removes it.
 * @type {(props: { onRemove: () => void, children: any }) => any}
 */
export function Chip({ onRemove, children }) {
  const remove = (/** @type {Event} */ event) => {
    // The button is about to be removed, so move the focus to the search box first.
    /** @type {HTMLElement} */ (event.currentTarget).closest(".tools").querySelector("input").focus();
    onRemove();
  };
  return html`<button class="chip" title="Show all" onClick=${remove}>${children} ✕</button>`;
}

/**
 * Copies through a `copy` event, because a page in a notebook's frame may not use `navigator.clipboard`.
 * @type {(raw: string) => boolean}
 */
function copy(raw) {
  const fill = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData.setData("text/plain", raw);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isDone = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return isDone;
}

/** @type {(props: { id: number, suffix?: string }) => any} */
export function WholeName({ id, suffix = "" }) {
  const [result, setResult] = useState(null);
  const whole = useRef(null);
  const onClick = () => {
    getSelection().selectAllChildren(whole.current);
    setResult({ id, words: copy(rawText(id) + suffix) ? "Copied" : "Press Ctrl+C" });
  };
  return html`<div class="whole">
    <code ref=${whole}>${text(id)}${suffix}</code>
    <button onClick=${onClick} aria-live="polite">${result?.id === id ? result.words : "Copy"}</button>
  </div>`;
}

/**
 * Pairs of a heading and a value, and perhaps what that means. Empty ones are left out.
 * @type {(props: { pairs: any[][] }) => any}
 */
export function Facts({ pairs }) {
  const fact = ([name, value, about]) => html`<div title=${about}><dt>${name}</dt><dd>${value}</dd></div>`;
  return html`<dl class="facts">${pairs.filter((pair) => pair?.[1]).map(fact)}</dl>`;
}

/**
 * A line's file and number, as a link to the source section, and its text.
 * @type {(props: { line: Line }) => any}
 */
export function LineLink({ line, ...rest }) {
  return html`<${Link} to="source" request=${{ line }} otherwise=${place(line)} ...${rest}>${place(line)}<//>${" "}
    <code>${text(line.source) || (line.file == null ? "" : text(line.name))}</code>`;
}

/**
 * A time with a bar behind it.
 * @type {(props: { ns: number, most: number, kind: string }) => any}
 */
export function TimeBar({ ns, most, kind }) {
  return html`<span class="bar ${kind}" style=${`--bar:${(100 * ns) / (most || 1)}%`}>${ns > 0 ? duration(ns) : ""}</span>`;
}

/**
 * A list that is one stop for the Tab key. Arrow keys move among its elements with `data-item`.
 * @type {(props: { tag?: string, children: any }) => any}
 */
export function ArrowList({ tag = "div", children, ...rest }) {
  const root = useRef(null);
  /** @type {() => HTMLElement[]} */
  const items = () => {
    const all = [...root.current.querySelectorAll("[data-item]")];
    return all.filter((it) => it.closest("[data-list]") === root.current);
  };
  const makeStop = (/** @type {HTMLElement} */ stop) =>
    items().forEach((it) => (it.tabIndex = it === stop ? 0 : -1));
  useLayoutEffect(() => makeStop(items().find((it) => it.getAttribute("tabindex") === "0") ?? items()[0]));
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    const all = items();
    const at = all.indexOf(/** @type {HTMLElement} */ (event.target));
    const steps = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 10, PageUp: -10 };
    const step = { ...steps, Home: -all.length, End: all.length }[event.key];
    if (at < 0 || !step || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    all[Math.max(0, Math.min(all.length - 1, at + step))].focus();
  };
  const onFocusIn = ({ target }) => items().includes(target) && makeStop(target);
  return html`<${tag} ref=${root} data-list onKeyDown=${onKeyDown} onFocusIn=${onFocusIn} ...${rest}>${children}<//>`;
}

/**
 * Returns a function that takes a selector, and focuses that element of `root` after the next render.
 * @type {(root: { current: HTMLElement }) => (selector: string) => void}
 */
export function useFocusLater(root) {
  const [wanted, setWanted] = useState(null);
  useLayoutEffect(
    () => (wanted && root.current.querySelector(wanted.selector)?.["focus"]()) || undefined,
    [wanted],
  );
  return (selector) => setWanted({ selector });
}

/** @type {(element: { current: HTMLElement }) => number} */
export function useWidth(element) {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const measure = () => element.current && setWidth(element.current.clientWidth);
    const observer = new ResizeObserver(() => requestAnimationFrame(measure));
    measure();
    observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return width;
}
