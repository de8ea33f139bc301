// Sensitivity, auto-tune, and the diagnosis of one node.

import { button, h } from "./dom.js";
import { fieldList, refusalNote, useForm } from "./form.js";
import { useApp, useOptimistic, usePanel } from "./kernel.js";
import { useLayoutEffect, useRef, useState } from "./vendor/hooks.mjs";

function TuningSheet({ hidden, close, open }) {
  const [fields, form, sheet] = [usePanel("search"), useForm(), useRef()];
  const [disabled, showWaiting] = useOptimistic(false);
  useLayoutEffect(() => {
    if (!hidden) sheet.current.focus({ preventScroll: true });
  }, [hidden]);

  async function submit(action) {
    const running = form.submit("search", action);
    showWaiting(true, running);
    if (!(await running)) return;
    close();
    if (action === "tune") open("tradeoff");
  }
  function onkeydown(event) {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    close();
  }
  return h(
    ".tuning",
    { ref: sheet, role: "dialog", "aria-label": "Auto-tune", tabIndex: -1, hidden, onkeydown },
    h("h4", "Find the fastest or smallest recipe within a budget"),
    h(".muted", "Leave the limits empty for the default budget. What you have set by hand stays."),
    fieldList(fields ?? [], (name, value) => ["search", "option", { name, value }], { form, local: true }),
    h(
      ".row",
      button("Start", "Search. The result is one undo step.", () => submit("tune"), { look: ".primary", disabled }),
      button("Only set the budget", "Judge recipes by these limits, without searching", () => submit("budget")),
      button("Close", "", close),
      refusalNote(form.refusal),
    ),
  );
}

function SearchButtons({ measure, toggleSheet }) {
  const disabled = Boolean(usePanel("status")?.task);
  return [
    button("Sensitivity", "Measure the harm that each node does when it alone is quantized", measure, { disabled }),
    button("Auto-tune…", "Search for the best recipe within a budget", toggleSheet, { disabled }),
  ];
}

/** The toolbar's two buttons, and the auto-tune form that the second unfolds. */
export function Search({ open, setSort }) {
  const [app, [isTuning, setTuning]] = [useApp(), useState(false)];
  function measure() {
    open("nodes");
    setSort({ key: "harm", direction: -1 });
    app.send("search", "sensitivity");
  }
  return [
    h(SearchButtons, { measure, toggleSheet: () => setTuning(!isTuning) }),
    h(TuningSheet, { hidden: !isTuning, close: () => setTuning(false), open }),
  ];
}

export function Diagnosis() {
  const [app, diagnosis] = [useApp(), usePanel("diagnosis")];
  if (!diagnosis) return null;
  const { node, harm, text, fix, effect } = diagnosis;
  if (text) {
    const apply = () => app.send("diagnosis", "fix", { node });
    return h(
      ".diagnosis",
      h("", `${text}.`),
      fix && button(`Fix: ${fix}`, "Make this edit. It is one undo step.", apply, { look: ".primary" }),
      effect && h(".muted", { title: "Measured with the fix made" }, effect),
    );
  }
  const diagnose = () => app.send("diagnosis", "diagnose");
  const title = harm ? "From the last sensitivity run" : "";
  return h(
    ".diagnosis",
    h(
      ".row",
      button("Diagnose", "Find why this node does harm, and try the edits that may help", diagnose),
      h("span.muted", { title }, harm || "Find the cause, and a fix"),
    ),
  );
}
