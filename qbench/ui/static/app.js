// The page: the loader, or the header, the tabs and the inspector.

import { button, fill, h, mark, region, tabs } from "./dom.js";
import { exportView } from "./export.js";
import { graphView } from "./graph.js";
import { resumeView, stripView, toolbarView } from "./header.js";
import { inspectorView } from "./inspector.js";
import { loaderView } from "./loader.js";
import { rangesView } from "./ranges.js";
import { samplesView } from "./samples.js";
import { tableView } from "./table.js";
import { tradeoffView } from "./tradeoff.js";

const TABS = [
  ["nodes", "Nodes", "Every node, with its precision, kernel and error", tableView],
  ["graph", "Graph", "The model's graph, coloured by error, sensitivity or precision", graphView],
  ["ranges", "Ranges", "Every tensor's error and range, along the graph", rangesView],
  ["samples", "Samples", "The samples that quantization hurt most", samplesView],
  ["tradeoff", "Trade-off", "Every recipe tried, as accuracy against size or latency", tradeoffView],
  ["export", "Export", "Write the model, its recipe, a report, or the code that reproduces it", exportView],
];

/** What the views know of Python: `watch` a panel's data, and `send` it an action. */
function connect({ model, host, el }) {
  return {
    model,
    host,
    id: Math.random().toString(36).slice(2),
    watch(panel, show) {
      const update = () => show(JSON.parse(model.get(panel)));
      model.on(`change:${panel}`, update);
      update();
    },
    /** A refused edit changes no panel, so controls that hold the refused value must put the old one back. */
    onRefusal(restore) {
      let seen = 0;
      this.watch("status", (status) => {
        if (status?.refusals > seen) restore();
        seen = status?.refusals ?? 0;
      });
    },
    send(panel, action, values = {}, buffers = []) {
      try {
        model.send({ panel, action, arguments: values }, undefined, buffers);
      } catch {
        mark(el, "disconnected", true); // a restart closes the channel without an event
      }
    },
  };
}

function statusViews(app) {
  const [text, bar] = [h("span"), h("progress")];
  const cancel = button("Cancel", "Stop. A search keeps the best that it has found.", () =>
    app.send("status", "cancel"),
  );
  const progress = h(".progress", { role: "status" }, text, bar, cancel);
  const close = () => button("×", "Dismiss", () => app.send("status", "dismiss"), ".plain");
  const messages = region(".messages", ({ failure, notice }) => [
    failure && h(".message.failure", { role: "alert" }, h("span", `${failure} Undo goes back to the last recipe.`)),
    notice && h(`.message.${notice[0]}`, { role: "alert" }, h("span", notice[1]), close()),
  ]);
  app.watch("status", (status) => {
    const [stage, done, total] = status?.progress ?? [];
    progress.hidden = !stage && !status?.task;
    text.textContent = stage?.startsWith(status.task) ? stage : [status?.task, stage].filter(Boolean).join(": ");
    total ? (bar.value = done / total) : bar.removeAttribute("value");
    cancel.hidden = !status?.task;
    messages.show(status && { failure: status.failure, notice: status.notice });
  });
  return { progress, messages };
}

function workbench(app, root, { progress, messages }) {
  const panes = {};
  const stack = h(".panes");
  const bar = tabs(".tabs", TABS, (tab) => app.open(tab));
  const body = h(".body", h(".main", bar, stack), inspectorView(app));
  app.open = (tab) => {
    panes[tab] ??= stack.appendChild(h(".pane", TABS.find(([name]) => name === tab)[3](app)));
    for (const [name, pane] of Object.entries(panes)) pane.hidden = name !== tab;
    bar.pick(tab);
    mark(body, "whole", ["samples", "tradeoff", "export"].includes(tab));
    app.send("selection", "tab", { view: app.id, tab });
  };
  // The top layer escapes the notebook's clipping without moving the element, which would reload the graph.
  app.toggleSize = () => {
    root.popover = root.popover ? null : "manual";
    if (root.popover) root.showPopover();
  };
  fill(root, toolbarView(app), resumeView(app), stripView(app, progress), body, messages);
  app.open("nodes");
}

function handleKey(app, root, event) {
  const { key, target, ctrlKey, metaKey, shiftKey } = event;
  if (key === "Escape" && root.popover) app.toggleSize();
  if (target.matches("input:not([type=checkbox])")) {
    if (key !== "Enter") return;
    // JupyterLab cancels Enter inside a cell, and with it the change event. Leaving the field sends one.
    target.blur();
    target.focus();
  } else if (key.toLowerCase() === "z" && (ctrlKey || metaKey) && app.facts) {
    event.preventDefault();
    app.send("toolbar", "move", { steps: shiftKey ? 1 : -1 });
  }
}

export function render(context) {
  const app = connect(context);
  const root = h("", { className: "qb", tabIndex: -1, onkeydown: (event) => handleKey(app, root, event) });
  root.dataset.lmSuppressShortcuts = true; // or the notebook would take the keys
  root.addEventListener("mousedown", (event) => event.shiftKey && event.stopPropagation()); // or it would select cells
  fill(context.el, root, h("style", `.qb-summary-${app.model.get("summary_id")} { display: none }`));
  const status = statusViews(app);
  app.watch("toolbar", (facts) => {
    if (app.facts) return;
    app.facts = facts;
    if (facts) workbench(app, root, status);
    else fill(root, loaderView(app, status.progress), status.messages);
  });
}
