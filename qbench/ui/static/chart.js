// Draws the charts of qbench/plots as SVG. What they show, and their axes, are decided there.

import { fill, h, mark, short, svg } from "./dom.js";

const MARGIN = { left: 50, right: 10, top: 6, bottom: 32 };
const WARPS = { linear: [Number, Number], log: [Math.log, Math.exp], asinh: [Math.asinh, Math.sinh] };
const DIGIT_PX = 6.2;
const REACH_PX = 18;

function scaleOf({ low, high, scale }, start, end) {
  const [warp, unwarp] = WARPS[scale];
  const [from, span] = [warp(low), warp(high) - warp(low)];
  const place = (value) => +(start + ((warp(value) - from) / span) * (end - start)).toFixed(1);
  place.back = (pixel) => unwarp(from + ((pixel - start) / (end - start)) * span);
  return place;
}

// A whole layer is one path, since thousands of elements would be slow. A dot is a round line of no length.
function pathOf({ kind, x, y, top }, X, Y, floor) {
  if (kind === "steps" || kind === "outline") {
    const stairs = y.map((height, i) => `V${Y(Math.max(height, floor))}H${X(x[i + 1])}`);
    return `M${X(x[0])},${Y(floor)}${stairs.join("")}V${Y(floor)}`;
  }
  const known = [...x.keys()].filter((i) => Number.isFinite(X(x[i]) + Y(y[i]) + (top ? Y(top[i]) : 0)));
  const point = (i) => `${X(x[i])},${Y(y[i])}`;
  if (kind === "line") return known.map((i, n) => (n ? "L" : "M") + point(i)).join("");
  if (kind === "rings") return known.map((i) => `M${point(i)}m-8,0a8,8 0 1 0 16,0a8,8 0 1 0 -16,0`).join("");
  return known.map((i) => `M${point(i)}${top ? `V${Math.min(Y(top[i]), Y(y[i]) - 1)}` : "h0"}`).join("");
}

function strokeOf({ kind, x, ink }, width) {
  if (kind === "spans") return Math.max(1, Math.min(12, (0.75 * width) / x.length) * (ink === "blue" ? 0.6 : 1));
  return { dots: x.length > 300 ? 3 : x.length > 70 ? 4.5 : 7, cloud: 2.5, steps: 0 }[kind] ?? 1.5;
}

function axes({ x, y }, X, Y, box) {
  const text = (content, attributes) => svg("text", { "text-anchor": "middle", ...attributes }, content);
  const lines = [
    ...x.ticks.map(([at]) => `M${X(at)},${box.top}V${box.bottom}`),
    ...y.ticks.map(([at]) => `M${box.left},${Y(at)}H${box.right}`),
  ];
  return [
    svg("path", { class: "qb-gridlines", d: lines.join("") }),
    svg("path", { class: "qb-frame", d: `M${box.left},${box.top}V${box.bottom}H${box.right}` }),
    x.ticks.map(([at, label]) => text(label, { x: X(at), y: box.bottom + 13 })),
    y.ticks.map(([at, label]) => text(label, { x: box.left - 4, y: Y(at) + 3, "text-anchor": "end" })),
    text(x.label, { x: (box.left + box.right) / 2, y: box.bottom + 27 }),
    text(y.label, { transform: `translate(10,${(box.top + box.bottom) / 2}) rotate(-90)` }),
  ];
}

/** `onpick(key)` is called for a click on a spot, and `onlimits([low, high])` when a handle is let go. */
export function chartView({ onpick } = {}) {
  const [head, canvas, tip] = [h(".chart-head"), svg("svg", { role: "img" }), h(".tip", { hidden: true })];
  const stage = h(".chart-stage", canvas, tip);
  const element = h(".chart", head, stage);
  const overlay = svg("g");
  let chart,
    options,
    X,
    Y,
    box,
    limits,
    dragged = null,
    hovered = -1,
    size = [0, 0];

  function draw() {
    const [width, height] = size;
    if (!chart || !width) return;
    const left = Math.max(MARGIN.left, 22 + DIGIT_PX * Math.max(...chart.y.ticks.map(([, label]) => label.length)));
    box = { left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom };
    [X, Y] = [scaleOf(chart.x, box.left, box.right), scaleOf(chart.y, box.bottom, box.top)];
    const paths = chart.layers
      .filter((layer) => layer.y)
      .map((layer) =>
        svg("path", {
          class: `qb-ink-${layer.ink} qb-layer-${layer.kind}`,
          d: pathOf(layer, X, Y, chart.y.low),
          "stroke-width": strokeOf(layer, box.right - box.left),
        }),
      );
    fill(canvas, axes(chart, X, Y, box), paths, overlay);
    drawOverlay();
  }

  function limit(value, side) {
    const at = Math.min(Math.max(X(value), box.left), box.right);
    const [from, to] = side ? [at, box.right] : [box.left, at];
    const column = { y: box.top, height: box.bottom - box.top };
    const grip = svg("rect", { class: "qb-grip", x: at - 4, y: box.top, width: 8, height: 20, rx: 3 });
    const reach = svg("rect", { class: "qb-handle", "data-side": side, x: at - 8, width: 16, ...column });
    const isLeft = at > (box.left + box.right) / 2;
    const place = { x: at + (isLeft ? -8 : 8), y: box.top + 14, "text-anchor": isLeft ? "end" : "start" };
    return [
      svg("rect", { class: "qb-clipped", x: from, width: to - from, ...column }),
      svg("path", { class: "qb-ink-red qb-layer-limits", d: `M${at},${box.top}V${box.bottom}` }),
      options.onlimits && [grip, reach],
      dragged === side && svg("text", { class: "qb-reading", ...place }, short(value, 4)),
    ];
  }

  function spot(index, name) {
    const { x, y } = chart.spots;
    if (y) return svg("circle", { class: name, cx: X(x[index]), cy: Y(y[index]), r: 6 });
    return svg("path", { class: name, d: `M${X(x[index])},${box.top}V${box.bottom}` });
  }

  function drawOverlay() {
    const marked = chart.spots?.keys.indexOf(options.marked) ?? -1;
    fill(
      overlay,
      limits?.map(limit),
      marked >= 0 && spot(marked, "qb-marked"),
      hovered >= 0 && spot(hovered, "qb-hovered"),
    );
  }

  function pointer({ clientX, clientY }) {
    const { left, top } = canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  function nearest([px, py]) {
    const { x = [], y } = chart.spots ?? {};
    const distances = x.map((at, i) => Math.hypot(X(at) - px, y ? Y(y[i]) - py : 0));
    return distances.reduce((best, d, i) => (d <= (distances[best] ?? REACH_PX) ? i : best), -1);
  }

  canvas.onpointerdown = (event) => {
    if (!event.target.dataset.side) return;
    dragged = +event.target.dataset.side;
    canvas.setPointerCapture(event.pointerId);
    event.preventDefault();
  };
  canvas.onpointermove = (event) => {
    if (!box) return;
    const [px, py] = pointer(event);
    if (dragged !== null) {
      // A range always holds zero, and never closes.
      const [value, gap] = [X.back(px), (chart.x.high - chart.x.low) / 200];
      const bounded = dragged ? Math.max(value, 0, limits[0] + gap) : Math.min(value, 0, limits[1] - gap);
      limits = limits.with(dragged, +short(bounded, 4));
    }
    hovered = nearest([px, py]);
    tip.hidden = hovered < 0;
    tip.textContent = chart.spots?.tips[hovered] ?? "";
    tip.style.cssText = `top:${py + 14}px;${px > size[0] / 2 ? `right:${size[0] - px + 8}` : `left:${px + 12}`}px`;
    canvas.style.cursor = hovered >= 0 && onpick ? "pointer" : "";
    drawOverlay();
  };
  canvas.onlostpointercapture = () => {
    dragged = null;
    if (String(limits) !== String(limitsOf(chart))) options.onlimits?.(limits);
    drawOverlay();
  };
  canvas.onpointerleave = () => {
    [hovered, tip.hidden] = [-1, true];
    if (box) drawOverlay();
  };
  canvas.onclick = (event) => {
    const index = nearest(pointer(event));
    if (index >= 0) onpick?.(chart.spots.keys[index]);
  };
  new ResizeObserver(([{ contentRect }]) => {
    size = [contentRect.width, contentRect.height];
    draw();
  }).observe(stage);

  const limitsOf = ({ layers }) => layers.find((layer) => layer.kind === "limits")?.x;

  /** The options are `stale`, `marked` (a spot's key) and `onlimits`. */
  element.show = (shown, given = {}) => {
    const isSame = shown === chart;
    [chart, options, hovered] = [shown, given, isSame ? hovered : -1];
    if (dragged === null || !limitsOf(chart)) [limits, dragged] = [limitsOf(chart), null];
    mark(element, "stale", options.stale);
    if (isSame && box) return drawOverlay();
    const keys = chart.layers
      .filter((layer) => layer.label)
      .map((layer) => h(`span.key.ink-${layer.ink}`, layer.label));
    fill(head, h("b.term", { title: chart.meaning }, chart.title), keys);
    canvas.ariaLabel = chart.title;
    draw();
  };
  return element;
}
