// Sensitivity, auto-tune, and the diagnosis of one node.

import { button, h, region, short } from "./dom.js";
import { form } from "./form.js";

/** The toolbar's two buttons, and the auto-tune form that the second unfolds. */
export function searchViews(app) {
  const send = (action, values) => app.send("search", action, values);
  const fields = region("", (all) => form(all, (name, value) => send("option", { name, value })));
  const closing = (action) => () => {
    sheet.hidden = true;
    send(action);
    if (action === "tune") app.open("tradeoff");
  };
  const sheet = h(
    ".tuning",
    { hidden: true },
    h("h4", "Find the fastest or smallest recipe within a budget"),
    h(".muted", "Leave the limits empty for the default budget. What you have set by hand stays."),
    fields,
    h(
      ".row",
      button("Start", "Search. The result is one undo step.", closing("tune"), ".primary"),
      button("Only set the budget", "Judge recipes by these limits, without searching", closing("budget")),
      button("Close", "", () => (sheet.hidden = true)),
    ),
  );
  let shown;
  app.watch("search", (data) => fields.show((shown = data)));
  app.onRefusal(() => fields.show(shown, true));

  const buttons = [
    button("Sensitivity", "Measure the harm that each node does when it alone is quantized", () => {
      app.open("nodes");
      app.sortByHarm();
      send("sensitivity");
    }),
    button("Auto-tune…", "Search for the best recipe within a budget", () => (sheet.hidden = !sheet.hidden)),
  ];
  app.watch("status", (status) => buttons.forEach((one) => (one.disabled = Boolean(status?.task))));
  return { buttons, sheet };
}

export function diagnosisView(app) {
  const send = (action) => () => app.send("diagnosis", action);
  const harmText = ({ total, fromWeights }) =>
    `Harm ${short(total, 2)}${fromWeights >= 0 ? ` (${fromWeights > 0.5 ? "weights" : "activations"})` : ""}`;
  const element = region(".diagnosis", ({ harm, text, fix, effect }) => {
    const diagnose = button(
      "Diagnose",
      "Find why this node does harm, and try the edits that may help",
      send("diagnose"),
    );
    if (!text)
      return h(
        ".row",
        diagnose,
        h(
          "span.muted",
          { title: harm ? "From the last sensitivity run, with where most of it comes from" : "" },
          harm ? harmText(harm) : "Find the cause, and a fix",
        ),
      );
    const apply = fix && button(`Fix: ${fix}`, "Make this edit. It is one undo step.", send("fix"), ".primary");
    return [h("", `${text}.`), apply, effect && h(".muted", { title: "Measured with the fix made" }, effect)];
  });
  app.watch("diagnosis", element.show);
  return element;
}
