// Every tensor's error and range, along the graph.

import { chartView } from "./chart.js";
import { h } from "./dom.js";

export function rangesView(app) {
  const onpick = (tensor) => app.send("selection", "tensor", { tensor });
  const views = [chartView({ onpick }), chartView({ onpick })];
  const empty = h(".empty", app.facts.hasData ? "Measuring each tensor's error…" : "Ranges need data.");
  let ranges, marked;

  function show() {
    empty.hidden = Boolean(ranges);
    views.forEach((view, i) => {
      view.hidden = !ranges;
      if (ranges) view.show(ranges.charts[i], { stale: ranges.stale, marked });
    });
  }
  app.watch("ranges", (data) => show((ranges = data)));
  app.watch("selection", (selection) => show((marked = selection?.tensor)));
  return h(".ranges", empty, views, h(".muted", "Error enters where the line drops. Click a tensor to inspect it."));
}
