// Every tensor's error and range, along the graph.

import { Chart } from "./chart.js";
import { h } from "./dom.js";
import { useApp, usePanel } from "./kernel.js";

export function Ranges() {
  const [app, ranges, marked] = [useApp(), usePanel("ranges"), usePanel("selection")?.tensor];
  if (!ranges) return h(".empty", app.facts.hasData ? "Measuring each tensor's error…" : "Ranges need data.");
  const onpick = (tensor) => app.send("selection", "tensor", { tensor });
  return h(
    ".ranges",
    ranges.charts.map((chart) => h(Chart, { chart, stale: ranges.stale, marked, onpick })),
    h(".muted", "Error enters where the line drops. Click a tensor to inspect it."),
  );
}
