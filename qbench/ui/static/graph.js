// The Graph tab, which hosts the widget of qbench/ui/graph.

import { h, tabs } from "./dom.js";

const SCALES = [
  ["error", "error", "The SQNR at each node's output"],
  ["sensitivity", "sensitivity", "The harm of quantizing each node alone"],
  ["precision", "precision", "How each node is stored and computed"],
  ["operator", "operator", "Netron's own colours"],
];

export function graphView(app) {
  const scale = tabs(".switch", SCALES, (name) => app.send("colouring", "colour", { scale: name }));
  const [hint, el] = [h("span.muted"), h(".netron")];
  app.watch("colouring", (colouring) => {
    scale.pick(colouring?.scale);
    hint.textContent = colouring?.hint ?? "";
  });
  app.host.getWidget(app.model.get("graph")).then(
    (widget) => widget.render({ el }),
    (error) => el.append(`The graph cannot be shown: ${error.message}`),
  );
  return [h(".row.controls", "Colour by", scale, hint), el];
}
