// The Graph tab, which hosts the widget of qbench/ui/graph.

import { h, Tabs } from "./dom.js";
import { useApp, usePanel } from "./kernel.js";
import { useLayoutEffect, useRef } from "./vendor/hooks.mjs";

const SCALES = [
  ["error", "error", "The SQNR at each node's output"],
  ["sensitivity", "sensitivity", "The harm of quantizing each node alone"],
  ["precision", "precision", "How each node is stored and computed"],
  ["operator", "operator", "Netron's own colours"],
];

export function Graph() {
  const [app, colouring, holder] = [useApp(), usePanel("colouring"), useRef()];
  useLayoutEffect(() => {
    const el = holder.current;
    app.host.getWidget(app.model.get("graph")).then(
      (widget) => widget.render({ el }),
      (error) => el.append(`The graph cannot be shown: ${error.message}`),
    );
  }, [app]);
  const onpick = (scale) => app.send("colouring", "colour", { scale });
  const scales = h(Tabs, { look: ".switch", choices: SCALES, value: colouring?.scale, onpick });
  return [
    h(".row.controls", "Colour by", scales, h("span.muted.grow", colouring?.hint)),
    h(".netron", { ref: holder }),
  ];
}
