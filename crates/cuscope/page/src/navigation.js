// The menu, and links that ask another section to show something.

import { html, useLayoutEffect, useRef } from "../libraries/index.js";
import { findings } from "./data.js";

/** @type {Map<string, { current: (request: any) => void }>} */
const listeners = new Map();

/**
 * Calls `listener` whenever a link asks the section `id` to show something.
 * @type {(id: string, listener: (request: any) => void) => void}
 */
export function useRequests(id, listener) {
  const latest = useRef(listener);
  latest.current = listener;
  useLayoutEffect(() => void listeners.set(id, latest), [id]);
}

/** @type {(id: string, request?: object) => void} */
function go(id, request) {
  const section = document.getElementById(id);
  // Inside a notebook, leave the history alone: it belongs to the notebook.
  if (window === window.top) history.pushState(null, "", `#${id}`);
  section.scrollIntoView();
  /** @type {HTMLElement} */ (section.querySelector("h1, h2")).focus({ preventScroll: true });
  if (request) listeners.get(id)?.current(request);
}

/**
 * A link to the section `to`. If the page has no such section, it renders `otherwise`.
 * @type {(props: { to: string, request?: object, otherwise?: any, children: any }) => any}
 */
export function Link({ to, request, otherwise = null, children, ...rest }) {
  const follow = (/** @type {Event} */ event) => {
    event.preventDefault();
    event.stopPropagation();
    go(to, request);
  };
  return document.getElementById(to)
    ? html`<a href=${`#${to}`} onClick=${follow} ...${rest}>${children}</a>`
    : otherwise;
}

/**
 * Takes over the links that are plain HTML, and folds the menu away on a narrow screen.
 * @type {() => void}
 */
export function startNavigation() {
  const toggle = /** @type {HTMLElement} */ (document.querySelector("nav button"));
  const open = (/** @type {boolean} */ isOpen) => toggle.setAttribute("aria-expanded", String(isOpen));
  toggle.hidden = false;
  toggle.onclick = () => open(toggle.getAttribute("aria-expanded") === "false");
  toggle.parentElement.onkeydown = ({ key }) => {
    if (key !== "Escape") return;
    open(false);
    toggle.focus();
  };
  document.addEventListener("click", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    const link = /** @type {HTMLElement} */ (target.closest('a[href^="#"]'));
    if (target !== toggle) open(false);
    if (!link) return;
    event.preventDefault();
    const [finding, rank] = [findings[link.dataset.finding], link.dataset.rank];
    go(link.getAttribute("href").slice(1), finding ? { finding } : rank && { rank: Number(rank) });
  });
}
