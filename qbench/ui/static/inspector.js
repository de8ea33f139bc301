// The selected node: its activations, its weights and its settings.
//
// Typed edits name no node or tensor. The kernel applies them to what is selected when they arrive, which is the
// user's latest choice even if this panel has not caught up with it.

import { Chart } from "./chart.js";
import { button, count, h, Menu, short, Tabs, tail } from "./dom.js";
import { Field, fieldList, useForm } from "./form.js";
import { useApp, usePanel } from "./kernel.js";
import { Diagnosis } from "./search.js";

const SECTIONS = [
  ["activation", "Activation", "The values that flow out of the node, or into it"],
  ["weights", "Weights", "The node's weights, before and after rounding"],
  ["settings", "Settings", "How the selected nodes are quantized"],
];
const SCALES = [
  [false, "linear", "Counts on a linear scale"],
  [true, "log", "Counts on a log scale, which shows the rare values"],
];
const FLOAT32_DIGITS = 7;
const NAMES_LISTED = 200;

function heading({ name, op, precision, kernel }) {
  const line = [op, precision, kernel].filter(Boolean).join(" · ");
  const title = `Operator, precision and kernel: ${line}`;
  return h(".inspector-head", h("b.title", tail(name)), h(".muted.grow", { title }, line));
}

function ClipRange({ tensor, limits, by_hand: byHand, symmetric }) {
  const [app, form] = [useApp(), useForm()];
  const disabled = app.facts.readOnly;
  const [low, high] = ["Clip low", "Clip high"].map((label, side) => {
    const edit = (value) => ["inspector", "clip", { side, value }];
    return h(Field, {
      label,
      kind: "number",
      value: +short(limits[side], FLOAT32_DIGITS),
      edit,
      form,
      subject: tensor,
      disabled,
    });
  });
  function reset() {
    form.revert();
    app.send("inspector", "reset");
  }
  const rule = symmetric ? "It is symmetric, so both ends move together." : "The range always holds zero.";
  return h(
    ".row.range",
    h("span.term", { title: `Drag the handles in the chart, or type. ${rule}` }, symmetric ? "clip ±" : "clip"),
    low,
    "to",
    high,
    !disabled && button("Reset", "Go back to the calibrated range", reset, { "aria-disabled": !byHand }),
  );
}

function Settings({ nodes, fields }) {
  const form = useForm();
  const names = nodes.slice(0, NAMES_LISTED).join(", ") + (nodes.length > NAMES_LISTED ? ", …" : "");
  const edit = (name, value) => ["inspector", "set", { name, value }];
  return h(
    ".settings",
    nodes.length > 1 && [
      h("p", h("b", `For the ${count(nodes.length, "selected node")}.`), " A blank setting differs among them."),
      h("p.names", names),
    ],
    fieldList(fields, edit, { explained: true, form, subject: nodes.join("\n") }),
  );
}

function body(app, { head, tensor, tensors, log, empty, charts = [], range, facts, form }) {
  const pickTensor = (name) => app.send("selection", "tensor", { tensor: name, keep_node: true });
  const choices = tensors?.map(([name, role]) => [name, `${role}: ${name}`]);
  const pickScale = (picked) => app.send("inspector", "scale", { log: picked });
  const onclip = !app.facts.readOnly && ((side, value) => app.send("inspector", "clip", { side, value, tensor }));
  const [first, ...others] = charts.map(([chart, stale], index) =>
    h(Chart, { chart, stale, clip: !index && range && { ...range, subject: tensor, onclip } }),
  );
  const factList = facts?.map(([label, value, title]) => h("span", { title }, h("span.muted", label), value));
  return [
    head.reason && h(".reason-note", `${head.precision === "float" ? "In float" : "Note"}: ${head.reason}.`),
    h(
      ".row",
      tensor &&
        h(".picker.grow", h(Menu, { label: "Tensor", choices, value: tensor, onpick: pickTensor, title: tensor })),
      first && h(Tabs, { look: ".switch", choices: SCALES, value: log, onpick: pickScale }),
    ),
    empty && h(".empty", empty),
    first && h(".lead", first, h("", range && h(ClipRange, { tensor, ...range }), h(".facts", factList))),
    h(".charts", others),
    form && h(Settings, form),
  ];
}

export function Inspector({ hidden }) {
  const [app, data] = [useApp(), usePanel("inspector")];
  const section = data?.section ?? "activation";
  const onpick = (picked) => app.send("inspector", "show", { section: picked });
  const onfocusin = ({ target }) => target.matches("input, select") && app.send("selection", "keep");
  return h(
    ".inspector",
    { hidden, "data-node": data?.head.name ?? "", onfocusin },
    h(".inspector-top", data && heading(data.head), h(Tabs, { choices: SECTIONS, value: section, onpick })),
    !hidden && // so that a refusal in it moves to the message bar
      h(".inspector-body", { key: section }, data ? body(app, data) : h(".empty", "The selected node shows here.")),
    h(Diagnosis),
  );
}
