// Draws each GPU's activity over time, and lets the reader zoom and pan.

function duration(ns, digits = 3) {
  const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([it]) => Math.abs(ns) >= it) ?? [1, "ns"];
  return `${Number((ns / size).toPrecision(digits))} ${unit}`;
}

function timeline(root) {
  const { startNs, bucketNs, lanes, steps } = JSON.parse(root.querySelector("script").textContent);
  const canvas = root.querySelector("canvas");
  const pen = canvas.getContext("2d");
  const KINDS = ["compute", "communication", "transfer"];
  const totalNs = bucketNs * Math.max(1, lanes[0].series[0].length);
  const top = steps.length ? 44 : 22;
  const laneHeight = Math.max(16, Math.min(84, Math.floor(360 / lanes.length)));
  const height = top + lanes.length * laneHeight;
  let [from, to] = [startNs, startNs + totalNs];
  let left = 0;
  let drag = null;

  const width = () => Math.max(1, canvas.clientWidth - left);
  const xOf = (ns) => left + ((ns - from) / (to - from)) * width();
  const nsOf = (x) => from + ((x - left) / width()) * (to - from);
  const bucketAt = (x) => Math.floor((nsOf(x) - startNs) / bucketNs);

  // The share of each kind in the buckets under one column of pixels.
  function sharesAt(lane, x) {
    const first = bucketAt(x);
    const end = Math.max(first + 1, bucketAt(x + 1));
    const mean = (series) => series.slice(first, end).reduce((a, b) => a + b, 0) / (end - first);
    return lane.series.map((series) => mean(series) / 100);
  }

  function drawAxis(colour) {
    const rough = ((to - from) * 120) / width();
    const power = 10 ** Math.floor(Math.log10(rough));
    const tick = power * [1, 2, 5, 10].find((it) => it * power >= rough);
    for (let index = Math.ceil(from / tick); xOf(index * tick) < left + width() - 40; index++) {
      const x = Math.round(xOf(index * tick));
      pen.fillStyle = colour("line");
      pen.fillRect(x, 2, 1, height);
      pen.fillStyle = colour("soft");
      pen.fillText(index ? duration(index * tick, 8) : "0", x + 5, 9);
    }
  }

  function drawSteps(colour) {
    for (const [step, atNs, lengthNs] of steps) {
      const start = Math.max(left, xOf(atNs));
      const length = Math.min(left + width(), xOf(atNs + lengthNs)) - start;
      if (length <= 0) continue;
      pen.fillStyle = colour("line");
      pen.fillRect(start, 22, Math.max(length - 1.5, 0.5), 18);
      pen.fillStyle = colour("ink");
      const label = [`step ${step}`, `${step}`].find((it) => pen.measureText(it).width + 10 < length);
      if (label) pen.fillText(label, start + 5, 31.5);
    }
  }

  function drawLane(lane, y, colour) {
    const full = laneHeight - 4;
    const colours = KINDS.map(colour);
    pen.fillStyle = colour("ink");
    pen.fillText(lane.label, 0, y + full / 2, left - 10);
    pen.fillStyle = colour("wash");
    pen.fillRect(left, y, width(), full);
    for (let x = left; x < left + width(); x++) {
      let free = full;
      sharesAt(lane, x).forEach((share, kind) => {
        const part = Math.min(free, share * full);
        free -= part;
        pen.fillStyle = colours[kind];
        if (part) pen.fillRect(x, y + free, 1, part);
      });
    }
  }

  function draw() {
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const style = getComputedStyle(canvas);
    const colour = (name) => style.getPropertyValue(`--${name}`);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    left = Math.ceil(Math.min(180, Math.max(...lanes.map((it) => pen.measureText(it.label).width)))) + 14;
    drawAxis(colour);
    drawSteps(colour);
    lanes.forEach((lane, index) => drawLane(lane, top + index * laneHeight, colour));
    if (drag) {
      pen.globalAlpha = 0.2;
      pen.fillStyle = colour("ink");
      pen.fillRect(drag.from, 0, drag.to - drag.from, height);
    }
    root.querySelector("output").value = `${duration(from, 5)} to ${duration(to, 5)}`;
  }

  function show(fromNs, lengthNs) {
    const length = Math.min(totalNs, Math.max(lengthNs, 16 * bucketNs));
    from = Math.max(startNs, Math.min(fromNs, startNs + totalNs - length));
    to = from + length;
    draw();
  }

  function zoom(factor, aroundNs = (from + to) / 2) {
    const length = Math.min(totalNs, Math.max((to - from) * factor, 16 * bucketNs));
    show(aroundNs - ((aroundNs - from) / (to - from)) * length, length);
  }

  const pan = (share) => show(from + share * (to - from), to - from);

  function describe({ offsetX: x, offsetY: y }) {
    const lane = lanes[Math.floor((y - top) / laneHeight)];
    if (!lane || x < left) return "";
    const names = ["compute", "communication", "copies and sets"];
    const shares = sharesAt(lane, x).map((share, kind) => `${names[kind]} ${Math.round(100 * share)}%`);
    return `${lane.label} at ${duration(nsOf(x), 5)}: ${shares.join(", ")}`;
  }

  canvas.onpointerdown = ({ offsetX, pointerId }) => {
    drag = { from: offsetX, to: offsetX };
    canvas.setPointerCapture(pointerId);
  };
  canvas.onpointermove = (event) => {
    root.querySelector(".readout").textContent = describe(event);
    if (!drag) return;
    drag.to = event.offsetX;
    draw();
  };
  canvas.onpointerup = () => {
    if (!drag) return;
    const [start, end] = [drag.from, drag.to].sort((a, b) => a - b);
    drag = null;
    if (end - start > 4) show(nsOf(start), nsOf(end) - nsOf(start));
    else draw();
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.ondblclick = () => zoom(Infinity);
  canvas.onwheel = (event) => {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(event.deltaY / 300), nsOf(event.offsetX));
    else if (sideways) pan((event.deltaX || event.deltaY) / width());
    else return;
    event.preventDefault();
  };
  canvas.onkeydown = ({ key }) => {
    const factor = { "+": 0.5, "=": 0.5, w: 0.5, "-": 2, s: 2 }[key];
    const share = { ArrowLeft: -0.2, a: -0.2, ArrowRight: 0.2, d: 0.2 }[key];
    if (factor) zoom(factor);
    if (share) pan(share);
  };
  for (const button of root.querySelectorAll("[data-zoom]")) {
    button.onclick = () => zoom(Number(button.dataset.zoom));
  }
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  addEventListener("resize", draw);
  draw();
}

document.querySelectorAll("#timeline").forEach(timeline);
