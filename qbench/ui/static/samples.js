// The examples that quantization hurt most, and how each output fares in the verdict.

import { button, Check, grid, h, tail } from "./dom.js";
import { verdictChip } from "./header.js";
import { useApp, usePanel } from "./kernel.js";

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
    h(".line.muted", tail(name)),
    label && h(".line", { title: label }, h("span.muted", "label"), h("span.grow", label)),
    predictions(card),
    figure && h(".line.muted", figure),
  );
}

function outputs(rows, judge) {
  const decibels = (value) => (Number.isFinite(value) ? value.toFixed(1) : +value > 0 ? "exact" : "–");
  const bar = (value) => h(".error-bar", { style: `--bar:${Math.min(Math.max(100 - 2 * value, 0), 100)}%` });
  const title = "Untick to leave this output out of the verdict";
  const tick = (name, value) => h(Check, { label: `Judge ${name}`, title, value, onpick: (isOn) => judge(name, isOn) });
  const meaning = "Each output and, where its parts differ widely in size, each slice of it.";
  return [
    h("h4.term", { title: meaning }, "Error by output"),
    grid(
      ["judged", "output", "SQNR (dB)", "95% interval", "error", "worst check"],
      rows.map(({ name, judged, sqnr, check }) => [
        judged !== null && tick(name, judged),
        name,
        sqnr && decibels(sqnr[0]),
        sqnr && `${decibels(sqnr[1])} to ${decibels(sqnr[2])}`,
        sqnr && bar(sqnr[0]),
        judged === false ? h("span.muted", "left out") : check && verdictChip(...check),
      ]),
    ),
  ];
}

export function Samples() {
  const [app, data] = [useApp(), usePanel("samples")];
  if (!app.facts.hasData) return h(".empty", "The model was opened without data.");
  if (!data) return h(".empty", "Scoring the samples…");
  const group = (name, { count, cards }) =>
    h(
      `section.${name}`,
      h("h4.term", { title: GROUPS[name][1] }, GROUPS[name][0], name === "changed" && ` (${count})`),
      cards.length
        ? h(".cards", cards.map(sampleCard))
        : h("p.muted", "None: both models predict the same for every sample."),
      count > cards.length && button("Show more", "", () => app.send("samples", "more", { group: name })),
    );
  return h(
    ".page",
    { marks: { stale: data.stale } },
    outputs(data.outputs, (output, is_judged) => app.send("samples", "judge", { output, is_judged })),
    Object.keys(GROUPS).map((name) => data.groups[name] && group(name, data.groups[name])),
  );
}
