// The page: the loader, or the header, the tabs and the inspector.

import { h, Tabs } from "./dom.js";
import { Export } from "./export.js";
import { Graph } from "./graph.js";
import { Resume, Strip, Toolbar } from "./header.js";
import { Inspector } from "./inspector.js";
import { AppContext, connect, useApp, usePanel } from "./kernel.js";
import { keepFocus, takeKeys } from "./keys.js";
import { Loader } from "./loader.js";
import { Ranges } from "./ranges.js";
import { Samples } from "./samples.js";
import { Messages } from "./status.js";
import { Table } from "./table.js";
import { Tradeoff } from "./tradeoff.js";
import { useLayoutEffect, useMemo, useState } from "./vendor/hooks.mjs";
import { render } from "./vendor/preact.mjs";

const TABS = [
  ["nodes", "Nodes", "Every node, with its precision, kernel and error", Table],
  ["graph", "Graph", "The model's graph, coloured by error, sensitivity or precision", Graph],
  ["ranges", "Ranges", "Every tensor's error and range, along the graph", Ranges],
  ["samples", "Samples", "The samples that quantization hurt most", Samples],
  ["tradeoff", "Trade-off", "Every recipe tried, as accuracy against size or latency", Tradeoff],
  ["export", "Export", "Write the model, its recipe, a report, or the code that reproduces it", Export],
];
const WITHOUT_INSPECTOR = ["samples", "tradeoff", "export"];

function Workbench() {
  const app = useApp();
  const [[tab, open], [sort, setSort], [opened]] = [useState("nodes"), useState({}), useState(new Set())];
  useLayoutEffect(() => {
    app.send("selection", "tab", { view: app.view, tab });
  }, [app, tab]);

  // A pane is made when it is first opened, and then keeps its state while it is hidden.
  opened.add(tab);
  const panes = TABS.map(
    ([name, , , View]) => opened.has(name) && h(".pane", { hidden: name !== tab }, h(View, { sort, setSort })),
  );
  const whole = WITHOUT_INSPECTOR.includes(tab);
  const main = h(".main", h(Tabs, { choices: TABS, value: tab, onpick: open }), h(".panes", panes));
  return [
    h(Toolbar, { open, setSort }),
    h(Resume),
    h(Strip),
    h(".body", { marks: { whole } }, main, h(Inspector, { hidden: whole })),
  ];
}

function Page() {
  const isOpen = Boolean(usePanel("toolbar"));
  return useMemo(() => h(".shell", h(isOpen ? Workbench : Loader), h(Messages)), [isOpen]);
}

/** Show the page in a view of the widget. Return the function that removes it. */
export function mount(context) {
  const root = Object.assign(document.createElement("div"), { className: "qb", tabIndex: -1 });
  const style = document.createElement("style");
  style.textContent = `.qb-summary-${context.model.get("summary_id")} { display: none }`;
  context.el.replaceChildren(root, style);
  const mounted = new AbortController();
  const app = connect(context, root, mounted.signal);
  takeKeys(app, mounted.signal);
  keepFocus(root);
  render(h(AppContext.Provider, { value: app }, h(Page)), root);
  return () => {
    render(null, root);
    mounted.abort();
  };
}
