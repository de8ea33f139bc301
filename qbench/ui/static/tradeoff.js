// Every recipe tried, to restore or to compare with another.

import { Chart } from "./chart.js";
import { button, Check, count, grid, h, Menu } from "./dom.js";
import { useApp, usePanel } from "./kernel.js";

function controls(send, { cost, figure, figures, untimed }) {
  const axes = (changes) => send("axes", { cost, figure, ...changes });
  const time = () => send("time");
  return h(
    ".row.controls",
    h(Menu, { label: "Accuracy", choices: figures, value: figure, onpick: (to) => axes({ figure: to }) }),
    "against",
    h(Menu, { label: "Cost", choices: ["size", "latency"], value: cost, onpick: (to) => axes({ cost: to }) }),
    cost === "latency" && untimed > 0
      ? button(`Time ${count(untimed, "more recipe")}`, "These were not open long enough to be timed", time)
      : h("span.muted.grow", "Click a point to restore it."),
  );
}

function recipes(send, restore, { rows, errorName, current, compared }) {
  const lines = rows.map(([label, ...figures], index) => {
    const onpick = (wanted) => send("compare", { index, wanted });
    const check = h(Check, { label: `Compare ${index + 1}`, value: compared.includes(index), onpick });
    const name = h("button.link", { title: `${label}\nClick to restore it.`, onclick: () => restore(index) }, label);
    return [check, index + 1, name, ...figures];
  });
  return h(".recipes", grid(["", "#", "recipe (tick two to compare)", errorName, "size", "speed"], lines, current));
}

function comparison({ numbers: [first, second], rows, differences }) {
  const lines = differences.map((text) => h("", text));
  return h(
    ".comparison",
    grid(["", `recipe ${first}`, `recipe ${second}`], rows),
    h("", h("h4", `From ${first} to ${second}`), lines),
  );
}

export function Tradeoff() {
  const [app, data] = [useApp(), usePanel("tradeoff")];
  if (!data) return h(".empty", app.facts.hasData ? "Scoring the first recipe…" : "A trade-off needs data.");
  const send = (action, values) => app.send("tradeoff", action, values);
  const restore = (index) => app.facts.readOnly || send("restore", { index });
  return h(
    ".tradeoff",
    h(".column", controls(send, data), h(Chart, { chart: data.chart, onpick: restore })),
    h(".column", recipes(send, restore, data), data.comparison && comparison(data.comparison)),
  );
}
