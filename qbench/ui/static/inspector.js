// The selected node: its activations, its weights and its settings.

import { chartView } from "./chart.js";
import { button, count, h, menu, region, short, tabs, tail } from "./dom.js";
import { form } from "./form.js";
import { diagnosisView } from "./search.js";

const SECTIONS = [
  ["activation", "Activation", "The values that flow out of the node, or into it"],
  ["weights", "Weights", "The node's weights, before and after rounding"],
  ["settings", "Settings", "How the selected nodes are quantized"],
];
const SCALES = [
  [false, "linear", "Counts on a linear scale"],
  [true, "log", "Counts on a log scale, which shows the rare values"],
];

export function inspectorView(app) {
  const { readOnly } = app.facts;
  const setRange = (tensor, limits) => app.send("inspector", "range", { tensor, limits });

  const head = region(".inspector-head", ({ name, op, precision, kernel }) => {
    const line = [op, precision, kernel].filter(Boolean).join(" · ");
    return [h("b.title", tail(name)), h(".muted.grow", { title: `Operator, precision and kernel: ${line}` }, line)];
  });
  const reason = region(
    ".reason-note",
    ({ precision, reason }) => `${precision === "float" ? "In float" : "Note"}: ${reason}.`,
  );
  const sections = tabs(".tabs", SECTIONS, (section) => app.send("inspector", "show", { section }));
  const scale = tabs(".switch", SCALES, (log) => app.send("inspector", "scale", { log }));
  const picker = region(".picker.grow", ({ tensor, tensors }) => {
    const choices = tensors.map(([name, role]) => [name, `${role}: ${name}`]);
    return menu(
      "Tensor",
      choices,
      tensor,
      (name) => app.send("selection", "tensor", { tensor: name, keep_node: true }),
      tensor,
    );
  });
  const range = region(".row.range", ({ tensor, low, high, byHand }) => {
    const onchange = () =>
      setRange(
        tensor,
        ends.map((end) => end.valueAsNumber || 0),
      );
    const ends = Object.entries({ low, high }).map(([name, value]) =>
      h("input.input", {
        type: "number",
        step: "any",
        ariaLabel: `Clip ${name}`,
        value: short(value, 4),
        disabled: readOnly,
        onchange,
      }),
    );
    const title = "Drag the handles in the chart, or type. The range always holds zero.";
    const reset = button("Reset", "Go back to the calibrated range", () => setRange(tensor, null));
    return [h("span.term", { title }, "clip"), ends[0], "to", ends[1], byHand && reset];
  });
  const facts = region(".facts", (all) =>
    all.map(([label, value, title]) => h("span", { title }, h("span.muted", label), value)),
  );
  const settings = region(".settings", ({ nodes, fields }) => [
    nodes.length > 1 &&
      h("p", h("b", `For the ${count(nodes.length, "selected node")}.`), " A blank setting differs among them."),
    form(fields, (name, value) => app.send("nodes", "set", { nodes, settings: { [name]: value } }), true),
  ]);
  const empty = region(".empty", (text) => text);
  const charts = Array.from({ length: 5 }, () => chartView());
  const content = h(
    ".inspector-body",
    reason,
    h(".row", picker, scale),
    empty,
    charts[0],
    range,
    facts,
    charts.slice(1),
    settings,
  );
  const element = h(".inspector", head, sections, content, diagnosisView(app));

  let shown;
  function show(data = shown, evenIfSame = false) {
    if (data?.section !== shown?.section) content.scrollTop = 0;
    shown = data;
    head.show(data?.head);
    reason.show(data?.head.reason ? data.head : null);
    element.dataset.node = data?.head.name ?? "";
    sections.pick(data?.section ?? "activation");
    scale.pick(data?.log);
    scale.hidden = !data?.charts;
    picker.show(data?.tensor && { tensor: data.tensor, tensors: data.tensors });
    range.show(data?.range && { tensor: data.tensor, ...data.range }, evenIfSame);
    facts.show(data?.facts);
    settings.show(data?.form, evenIfSame);
    empty.show(data ? data.empty : "The selected node shows here.");
    const onlimits = !readOnly && ((limits) => setRange(data.tensor, limits));
    charts.forEach((view, i) => {
      view.hidden = !data?.charts?.[i];
      if (!view.hidden) view.show(data.charts[i][0], { stale: data.charts[i][1], onlimits });
    });
  }
  app.watch("inspector", show);
  app.onRefusal(() => show(shown, true));
  return element;
}
