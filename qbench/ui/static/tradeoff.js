// Every recipe tried, to restore or to compare with another.

import { chartView } from "./chart.js";
import { button, count, grid, h, mark, menu, region } from "./dom.js";

export function tradeoffView(app) {
  const send = (action, values) => app.send("tradeoff", action, values);
  const restore = (index) => app.facts.readOnly || send("restore", { index });
  const chart = chartView({ onpick: restore });

  const controls = region(".row.controls", ({ cost, figure, figures, untimed }) => [
    menu("Accuracy", figures, figure, (to) => send("axes", { cost, figure: to })),
    "against",
    menu("Cost", ["size", "latency"], cost, (to) => send("axes", { cost: to, figure })),
    cost === "latency" && untimed > 0
      ? button(`Time ${count(untimed, "more recipe")}`, "These were not open long enough to be timed", () =>
          send("time"),
        )
      : h("span.muted", "Click a point to restore it."),
  ]);

  const list = region(".recipes", ({ rows, errorName, current, compared }) => {
    const lines = rows.map(([label, ...figures], index) => {
      const onchange = ({ target }) => send("compare", { index, wanted: target.checked });
      const check = h("input", {
        type: "checkbox",
        ariaLabel: `Compare ${index + 1}`,
        checked: compared.includes(index),
        onchange,
      });
      const name = h("button.link", { title: `${label}\nClick to restore it.`, onclick: () => restore(index) }, label);
      return [check, index + 1, name, ...figures];
    });
    const table = grid(["", "#", "recipe (tick two to compare)", errorName, "size", "speed"], lines);
    if (current !== null) mark(table.rows[current + 1], "current", true);
    return table;
  });

  const comparison = region(".comparison", ({ numbers: [first, second], rows, differences }) => [
    grid(["", `recipe ${first}`, `recipe ${second}`], rows),
    h(
      "",
      h("h4", `From ${first} to ${second}`),
      differences.map((text) => h("", text)),
    ),
  ]);

  const empty = h(".empty", app.facts.hasData ? "Scoring the first recipe…" : "A trade-off needs data.");
  const content = h(".tradeoff", h(".column", controls, chart), h(".column", list, comparison));
  app.watch("tradeoff", (data) => {
    [empty.hidden, content.hidden] = [Boolean(data), !data];
    if (!data) return;
    const { cost, figure, figures, untimed, rows, errorName, current, compared } = data;
    controls.show({ cost, figure, figures, untimed });
    chart.show(data.chart);
    list.show({ rows, errorName, current, compared });
    comparison.show(data.comparison);
  });
  return [empty, content];
}
