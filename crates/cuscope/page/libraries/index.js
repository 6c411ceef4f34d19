// All that the page uses of other people's libraries. `npm run libraries` makes libraries.min.js of it.

import htm from "htm";
import { h } from "preact";

export { hierarchy, partition } from "d3-hierarchy";
export { scaleLinear } from "d3-scale";
export { select } from "d3-selection";
export { zoom, zoomIdentity } from "d3-zoom";
export { Fragment, h, render } from "preact";
export { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

/** @type {(strings: TemplateStringsArray, ...values: any[]) => any} */
export const html = /** @type {any} */ (htm).bind(h);
