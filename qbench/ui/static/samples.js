// The examples that quantization hurt most, and the error of each output.

import { button, grid, h, mark, region } from "./dom.js";

const GROUPS = {
  changed: ["Changed predictions", "The quantized model predicts otherwise than the float model."],
  worst: ["Worst samples", "By KL where the model predicts classes, and otherwise by SQNR."],
};

function predictions({ label, predicted, changed }) {
  const line = (who, name) => {
    const sign = label && h(name === label ? "b.better" : "b.worse", name === label ? "✓" : "✕");
    return h(".line", { title: name }, h("span.muted", who), h("span.grow", name), sign);
  };
  if (!predicted) return changed > 0 && h(".line.worse", `${changed} changed`);
  return [line("float", predicted[0]), line("quant", predicted[1])];
}

export function sampleCard(card) {
  const { picture, text, name, label, figure } = card;
  return h(
    picture ? ".card" : ".card.wide",
    picture ? h("img", { src: picture, alt: name, title: name }) : h(".quote", { title: text }, text),
    label && h(".line", { title: label }, h("span.muted", "label"), h("span.grow", label)),
    predictions(card),
    figure && h(".line.muted", figure),
  );
}

function outputs(rows) {
  const decibels = (value) => (Number.isFinite(value) ? value.toFixed(1) : +value > 0 ? "exact" : "–");
  const bar = (value) => h(".error-bar", { style: `--bar:${Math.min(Math.max(100 - 2 * value, 0), 100)}%` });
  const meaning = "Each float output and, where its parts differ widely in size, each slice of it.";
  return [
    h("h4.term", { title: meaning }, "Error by output"),
    grid(
      ["output", "SQNR (dB)", "95% interval", "error"],
      rows.map(([name, value, low, high]) => [
        name,
        decibels(value),
        `${decibels(low)} to ${decibels(high)}`,
        bar(value),
      ]),
    ),
  ];
}

export function samplesView(app) {
  const group = (name, { count, cards }) =>
    h(
      `section.${name}`,
      h("h4.term", { title: GROUPS[name][1] }, GROUPS[name][0], name === "changed" && ` (${count})`),
      cards.length
        ? h(".cards", cards.map(sampleCard))
        : h("p.muted", "None: both models predict the same for every sample."),
      count > cards.length && button("Show more", "", () => app.send("samples", "more", { group: name })),
    );
  const element = region(".page", ({ groups, rows, empty }) =>
    empty
      ? h(".empty", empty)
      : [
          rows.length > 0 && outputs(rows),
          Object.keys(GROUPS).map((name) => groups[name] && group(name, groups[name])),
        ],
  );
  app.watch("samples", (data) => {
    const empty = app.facts.hasData ? "Scoring the samples…" : "The model was opened without data.";
    element.show(data && app.facts.hasData ? { groups: data.groups, rows: data.outputs } : { empty });
    mark(element, "stale", data?.stale);
  });
  return element;
}
