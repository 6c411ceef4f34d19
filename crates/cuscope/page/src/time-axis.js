// A canvas with a time axis, which zooms and pans by mouse, fingers, buttons and keys.

import {
  html,
  scaleLinear,
  select,
  useLayoutEffect,
  useRef,
  useState,
  zoom,
  zoomIdentity,
} from "../libraries/index.js";
import { useWidth } from "./controls.js";

/**
 * @typedef {[number, number]} Times A start and an end, in nanoseconds since the trace's first event.
 * @typedef {import("d3-scale").ScaleLinear<number, number>} Scale
 * @typedef {{ pen: CanvasRenderingContext2D, x: Scale, width: number, top: number, colour: (name: string) => string }} Surface
 * @typedef {{ x: Scale, px: number, y: number }} Point
 */

export const AXIS_PX = 20;
const TALLEST_PX = 420;
const IS_DARK = matchMedia("(prefers-color-scheme: dark)");

/**
 * `times` moved into `extent`, and no shorter than `shortestNs`.
 * @type {(times: Times, extent: Times, shortestNs: number) => Times}
 */
export function fitted([from, to], [first, last], shortestNs) {
  const length = Math.min(last - first, Math.max(to - from, shortestNs));
  const start = Math.max(first, Math.min((from + to - length) / 2, last - length));
  return [start, start + length];
}

/**
 * Formats a time with enough digits to differ from a time that is `stepNs` later.
 * @type {(ns: number, stepNs: number, latestNs?: number) => string}
 */
export function moment(ns, stepNs, latestNs = ns) {
  const [size, unit] = latestNs >= 1e9 ? [1e9, "s"] : latestNs >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${(ns / size).toFixed(Math.max(0, Math.min(9, Math.ceil(Math.log10(size / stepNs) - 1e-9))))} ${unit}`;
}

/** @type {(surface: Surface, height: number) => void} */
function drawAxis({ pen, x, width, colour }, height) {
  const ticks = x.ticks(Math.max(2, (width - x.range()[0]) / 150));
  const stepNs = ticks[1] - ticks[0] || x.domain()[1] - x.domain()[0];
  pen.fillStyle = colour("card");
  pen.fillRect(0, 0, width, AXIS_PX);
  for (const ns of ticks) {
    const words = moment(ns, stepNs, x.domain()[1]);
    pen.fillStyle = colour("grid");
    pen.fillRect(Math.round(x(ns)), 2, 1, height);
    pen.fillStyle = colour("soft");
    if (x(ns) + pen.measureText(words).width + 4 < width) pen.fillText(words, x(ns) + 4, AXIS_PX / 2);
  }
}

/**
 * `draw` paints a chart of `height` pixels, which scrolls in the canvas. It is called again if any of `drawn`
 * changes. `onKey` returns whether it handled the key. `reveal` is a vertical range to scroll into view.
 * @type {(props: { name: string, extent: Times, view: Times, onView: (view: Times) => void, shortestNs: number,
 *   height: number, left?: (width: number) => number, draw: (surface: Surface) => void, onPoint: (point: ?Point) => void,
 *   onPick: (point: Point) => void, onKey: (key: string) => boolean, reveal?: number[], drawn: any[],
 *   cursor?: { ns: number, y: number, height: number }, children: any }) => any}
 */
export function TimeChart(props) {
  const {
    name,
    extent,
    view,
    onView,
    shortestNs,
    height,
    draw,
    onPoint,
    onPick,
    onKey,
    reveal,
    cursor,
    children,
  } = props;
  const [box, canvas, latest] = [useRef(null), useRef(null), useRef(null)];
  const width = useWidth(box);
  const left = props.left?.(width) ?? 0;
  const shownPx = Math.min(height, TALLEST_PX);
  const [top, setTop] = useState(0);
  const [isDark, setIsDark] = useState(IS_DARK.matches);
  const x = scaleLinear(view, [left, width]);
  const show = (/** @type {Times} */ times) => onView(fitted(times, extent, shortestNs));
  const [middle, length] = [(view[0] + view[1]) / 2, view[1] - view[0]];
  const scale = (factor) => show([middle - (length * factor) / 2, middle + (length * factor) / 2]);
  const pan = (share) => show([view[0] + share * length, view[1] + share * length]);

  const gestures = useRef(zoom()).current;
  useLayoutEffect(() => {
    // The wheel alone and one finger scroll the page.
    const filter = (event) =>
      event.type === "wheel"
        ? event.ctrlKey || event.metaKey
        : event.touches
          ? event.touches.length > 1
          : !event.button;
    const wheelDelta = (event) =>
      Math.max(-0.5, Math.min(0.5, -event.deltaY * (event.deltaMode ? 0.2 : 0.02)));
    gestures
      .filter(filter)
      .wheelDelta(wheelDelta)
      .clickDistance(4)
      .duration(0)
      .on("zoom", ({ transform, sourceEvent }) => {
        const { whole, onView } = latest.current;
        if (sourceEvent) onView((latest.current.gestured = transform.rescaleX(whole).domain()));
      });
    select(canvas.current).call(gestures);
    const onScheme = () => setIsDark(IS_DARK.matches);
    IS_DARK.addEventListener("change", onScheme);
    return () => IS_DARK.removeEventListener("change", onScheme);
  }, []);
  useLayoutEffect(() => {
    const [whole, corners] = [
      scaleLinear(extent, [left, width]),
      [
        [left, 0],
        [width, shownPx],
      ],
    ];
    const isGestured = latest.current?.gestured === view && latest.current.width === width;
    latest.current = { ...latest.current, whole, onView, width };
    gestures
      .extent(corners)
      .translateExtent(corners)
      .scaleExtent([1, Math.max(1, (extent[1] - extent[0]) / shortestNs)]);
    const factor = (extent[1] - extent[0]) / length;
    if (!isGestured)
      select(canvas.current).call(
        gestures.transform,
        zoomIdentity.translate(left - factor * whole(view[0]), 0).scale(factor),
      );

    if (width <= left) return;
    Object.assign(canvas.current, { width: width * devicePixelRatio, height: shownPx * devicePixelRatio });
    const [pen, style, colours] = [canvas.current.getContext("2d"), getComputedStyle(canvas.current), {}];
    const surface = {
      pen,
      x,
      width,
      top,
      colour: (it) => (colours[it] ??= style.getPropertyValue(`--${it}`)),
    };
    Object.assign(pen, { font: `12px ${style.fontFamily}`, textBaseline: "middle" });
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.save();
    pen.translate(0, -top);
    draw(surface);
    pen.restore();
    drawAxis(surface, shownPx);
  }, [view, width, height, top, isDark, ...props.drawn]);
  useLayoutEffect(
    () => {
      if (!reveal) return;
      box.current.scrollTop = Math.min(
        reveal[0] - 2 * AXIS_PX,
        Math.max(box.current.scrollTop, reveal[1] - shownPx),
      );
      setTop(box.current.scrollTop);
    },
    reveal ?? [0, 0],
  );

  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    const key = (event.shiftKey && event.key.startsWith("Arrow") ? "Shift" : "") + event.key;
    const own = { "+": () => scale(0.5), "=": () => scale(0.5), "-": () => scale(2), 0: () => show(extent) };
    const action = { ...own, ShiftArrowLeft: () => pan(-0.25), ShiftArrowRight: () => pan(0.25) }[key];
    if (event.altKey || event.ctrlKey || event.metaKey || !(action || onKey(key))) return;
    event.preventDefault();
    action?.();
  };
  const onWheel = (/** @type {WheelEvent} */ event) => {
    if (
      event.ctrlKey ||
      event.metaKey ||
      !(event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))
    )
      return;
    event.preventDefault();
    pan((event.deltaX || event.deltaY) / (width - left));
  };
  const point = ({ offsetX, offsetY }) => ({ x, px: offsetX, y: offsetY < AXIS_PX ? -1 : offsetY + top });
  const button = (words, sign, onClick) =>
    html`<button aria-label=${words} title=${words} onClick=${onClick}>${sign}</button>`;
  return html`
    <div class="tools">
      ${children}
      <output class="times">${moment(view[0], length / 200, view[1])} to ${moment(view[1], length / 200)}</output>
      <div class="choice">
        ${button("Earlier", "←", () => pan(-0.5))}${button("Later", "→", () => pan(0.5))}
        ${button("Zoom in", "+", () => scale(0.5))}${button("Zoom out", "−", () => scale(2))}
        ${button("Show all", "All", () => show(extent))}
      </div>
    </div>
    <div class="canvas" ref=${box} tabindex="-1" style=${`height:${shownPx}px`} onScroll=${({ target }) => setTop(target.scrollTop)}>
      <div style=${`height:${height}px`}>
        <canvas ref=${canvas} tabindex="0" role="application" aria-label=${name} style=${`height:${shownPx}px`}
          onKeyDown=${onKeyDown} onWheel=${onWheel} onClick=${(event) => onPick(point(event))}
          onPointerMove=${(event) => onPoint(point(event))} onPointerLeave=${() => onPoint(null)} />
        ${cursor && x(cursor.ns) >= left && html`<i style=${`left:${x(cursor.ns)}px;top:${cursor.y}px;height:${cursor.height}px`} />`}
      </div>
    </div>
    ${height > shownPx && html`<p class="scope">The chart scrolls${top + shownPx < height - 1 ? ", and has more rows below" : ""}.</p>`}`;
}
