// Draws the charts of qbench/plots as SVG. What they show, and their axes, are decided there.

import { h, short, useSize } from "./dom.js";
import { useOptimistic } from "./kernel.js";
import { useMemo, useRef, useState } from "./vendor/hooks.mjs";

const MARGIN = { left: 50, right: 10, top: 6, bottom: 32 };
const WARPS = { linear: [Number, Number], log: [Math.log, Math.exp], asinh: [Math.asinh, Math.sinh] };
const DIGIT_PX = 6.2;
const LETTER_PX = 5.2;
const REACH_PX = 18;

function scaleOf({ low, high, scale }, start, end) {
  const [warp, unwarp] = WARPS[scale];
  const [from, span] = [warp(low), warp(high) - warp(low)];
  const place = (value) => +(start + ((warp(value) - from) / span) * (end - start)).toFixed(1);
  place.back = (pixel) => unwarp(from + ((pixel - start) / (end - start)) * span);
  return place;
}

// A whole series is one path, since thousands of elements would be slow. A dot is a round line of no length.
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

function axes({ x, y }, { X, Y, box }) {
  const text = (content, attributes) => h("text", { "text-anchor": "middle", ...attributes }, content);
  const fit = Math.min((box.bottom + MARGIN.top) / (LETTER_PX * y.label.length), 1);
  const lines = [
    ...x.ticks.map(([at]) => `M${X(at)},${box.top}V${box.bottom}`),
    ...y.ticks.map(([at]) => `M${box.left},${Y(at)}H${box.right}`),
  ];
  return [
    h("path.gridlines", { d: lines.join("") }),
    h("path.frame", { d: `M${box.left},${box.top}V${box.bottom}H${box.right}` }),
    x.ticks.map(([at, label]) => text(label, { x: X(at), y: box.bottom + 13 })),
    y.ticks.map(([at, label]) => text(label, { x: box.left - 4, y: Y(at) + 3, "text-anchor": "end" })),
    text(x.label, { x: (box.left + box.right) / 2, y: box.bottom + 27 }),
    text(y.label, { transform: `translate(10,${(box.top + box.bottom) / 2}) rotate(-90) scale(${fit})` }),
  ];
}

/** Return a chart's scales and box at a size, and the `drawing` of all that does not follow the pointer. */
function layOut(chart, width, height) {
  const left = Math.max(MARGIN.left, 22 + DIGIT_PX * Math.max(...chart.y.ticks.map(([, label]) => label.length)));
  const box = { left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom };
  const [X, Y] = [scaleOf(chart.x, box.left, box.right), scaleOf(chart.y, box.bottom, box.top)];
  const paths = chart.series
    .filter((series) => series.y)
    .map((series) =>
      h(`path.ink-${series.ink}.series-${series.kind}`, {
        d: pathOf(series, X, Y, chart.y.low),
        "stroke-width": strokeOf(series, box.right - box.left),
      }),
    );
  return { X, Y, box, drawing: h("g", axes(chart, { X, Y, box }), paths) };
}

function highlight({ x, y }, index, name, { X, Y, box }) {
  if (y) return h(`circle.${name}`, { cx: X(x[index]), cy: Y(y[index]), r: 6 });
  return h(`path.${name}`, { d: `M${X(x[index])},${box.top}V${box.bottom}` });
}

function nearest({ x = [], y } = {}, [px, py], { X, Y }) {
  const distances = x.map((at, i) => Math.hypot(X(at) - px, y ? Y(y[i]) - py : 0));
  return distances.reduce((best, d, i) => (d <= (distances[best] ?? REACH_PX) ? i : best), -1);
}

/** The two ends of a clip range. `onclip(side, value)` is called when one is let go, and returns the answer. */
function Limits({ limits: confirmed, symmetric, onclip, plot: { X, box } }) {
  const [[settled, propose], [drag, setDrag]] = [useOptimistic(confirmed), useState(null)];
  const limits = drag?.limits ?? settled;
  const placeOf = (value) => Math.min(Math.max(X(value), box.left), box.right);

  function grab({ target, pointerId, clientX, button }, side) {
    if (button) return;
    target.setPointerCapture(pointerId);
    setDrag({ side, from: clientX, offset: placeOf(settled[side]) - clientX });
  }
  function move({ clientX }) {
    if (!drag || (!drag.limits && clientX === drag.from)) return;
    // A range always holds zero, and never closes.
    const [value, gap] = [X.back(clientX + drag.offset), (X.back(box.right) - X.back(box.left)) / 200];
    const other = symmetric ? 0 : settled[1 - drag.side];
    const end = +short(drag.side ? Math.max(value, 0, other + gap) : Math.min(value, 0, other - gap), 4);
    setDrag({ ...drag, limits: (symmetric ? [-end, -end] : settled).with(drag.side, end) });
  }
  function release() {
    setDrag(null);
    if (drag && String(limits) !== String(settled)) propose(limits, onclip(drag.side, limits[drag.side]));
  }

  return limits.map((value, side) => {
    const at = placeOf(value);
    const [from, to] = side ? [at, box.right] : [box.left, at];
    const column = { y: box.top, height: box.bottom - box.top };
    const isLeft = at > (box.left + box.right) / 2;
    const reading = { x: at + (isLeft ? -8 : 8), y: box.top + 14, "text-anchor": isLeft ? "end" : "start" };
    const events = { onpointerdown: (event) => grab(event, side), onpointermove: move, onlostpointercapture: release };
    return [
      h("rect.clipped", { x: from, width: to - from, ...column }),
      h("path.ink-red.series-limits", { d: `M${at},${box.top}V${box.bottom}` }),
      onclip && h("rect.grip", { x: at - 4, y: box.top, width: 8, height: 20, rx: 3 }),
      onclip && h("rect.handle", { "data-side": side, x: at - 8, width: 16, ...column, ...events }),
      drag?.side === side && h("text.reading", reading, short(value, 4)),
    ];
  });
}

/** `marked` is a hover target's key, and `onpick(key)` is called for a click on one. `clip` is as for `Limits`. */
export function Chart({ chart, stale, marked, onpick, clip }) {
  const [stage, [pointer, setPointer]] = [useRef(), useState(null)];
  const [width, height] = useSize(stage);
  const plot = useMemo(() => width > 0 && layOut(chart, width, height), [chart, width, height]);
  const { hover, series, title, meaning } = chart;
  const targetAt = (point) => (plot && hover && point ? nearest(hover, point, plot) : -1);
  const [hovered, markedIndex] = [targetAt(pointer), hover?.keys.indexOf(marked) ?? -1];
  const limits = series.find(({ kind }) => kind === "limits")?.x;

  function pointOf({ clientX, clientY }) {
    const { left, top } = stage.current.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }
  const events = hover && {
    onpointermove: (event) => setPointer(pointOf(event)),
    onpointerleave: () => setPointer(null),
    onclick(event) {
      const index = targetAt(pointOf(event));
      if (index >= 0) onpick?.(hover.keys[index]);
    },
  };
  function tip([x, y]) {
    const style = `top:${y + 14}px;${x > width / 2 ? `right:${width - x + 8}` : `left:${x + 12}`}px`;
    return h(".tip", { style }, hover.tips[hovered]);
  }

  const keys = series.filter(({ label }) => label).map(({ ink, label }) => h(`span.key.ink-${ink}`, label));
  const canvas = h(
    "svg",
    { role: "img", "aria-label": title, marks: { pickable: hovered >= 0 && onpick }, ...events },
    plot && [
      plot.drawing,
      limits && h(Limits, { key: clip?.subject, limits, ...clip, plot }),
      markedIndex >= 0 && highlight(hover, markedIndex, "marked", plot),
      hovered >= 0 && highlight(hover, hovered, "hovered", plot),
    ],
  );
  return h(
    ".chart",
    { marks: { stale } },
    h(".chart-head", h("b.term", { title: meaning }, title), keys),
    h(".chart-stage", { ref: stage }, canvas, hovered >= 0 && tip(pointer)),
  );
}
