// The toolbar, the offer to resume, and the verdict strip.

import { button, h, Menu } from "./dom.js";
import { useApp, usePanel } from "./kernel.js";
import { toggleSize } from "./keys.js";
import { Search } from "./search.js";
import { Progress } from "./status.js";
import { useState } from "./vendor/hooks.mjs";

const SIGNS = { met: "✓", missed: "✕", inconclusive: "?", unmeasured: "–" };
const SAMPLES_MEANING = "Calibration samples set the ranges. Other samples are scored after each edit.";
const VERDICT_MEANING =
  "The figures against the budget, on the samples that guide your edits. Export confirms it on the written file. " +
  "Inconclusive: the figures are within the budget, but do not prove it. The Samples view shows how each output fares.";

export function Toolbar({ open, setSort }) {
  const [app, resume] = [useApp(), usePanel("resume")];
  const { model, samples, readOnly, hasData, canUndo, canRedo } = usePanel("toolbar");
  // These only look disabled, since an edit may be on its way that gives them something to do.
  const mover = (label, title, steps, isAble) =>
    button(label, title, () => app.send("toolbar", "move", { steps }), { repeats: true, "aria-disabled": !isAble });
  const corners = h("svg.icon", { viewBox: "0 0 12 12" }, h("path", { d: "M1 4V1h3M8 1h3v3M11 8v3H8M4 11H1V8" }));
  const hasOffers = resume?.offers.length > 0 && !resume.open;
  return h(
    ".toolbar",
    h("b.title", { title: model }, model),
    h("span.muted.grow", { title: `${samples}. ${SAMPLES_MEANING}` }, samples),
    h(
      ".row.actions",
      hasOffers && button("Saved work", "Resume earlier work on this model", () => app.send("resume", "show")),
      readOnly
        ? h("span.chip", { title: "Open the float model to edit." }, "read-only")
        : [
            mover("Undo", "Go back one edit (Ctrl+Z)", -1, canUndo),
            mover("Redo", "Go forward one edit (Ctrl+Shift+Z)", 1, canRedo),
            hasData && h(Search, { open, setSort }),
            button("Export…", "Write the quantized model", () => open("export"), { look: ".primary" }),
          ],
      button(corners, "Fill the window (Esc to leave)", () => toggleSize(app.root), {
        "aria-label": "Fill the window",
      }),
    ),
  );
}

export function Resume() {
  const [app, resume, [picked, onpick]] = [useApp(), usePanel("resume"), useState()];
  if (!resume?.open || !resume.offers.length) return null;
  const { offers } = resume;
  const [name, text] = offers.find(([offered]) => offered === picked) ?? offers[0];
  const restore = () => app.send("resume", "resume", { name });
  return h(
    ".message.note.resume",
    "You have earlier work on this model:",
    offers.length > 1
      ? h(Menu, { label: "Earlier work", choices: offers, value: name, onpick })
      : h("span", { title: text }, text),
    button("Resume", "Restore that recipe, with its preprocessing and metric", restore, { look: ".primary" }),
    button("Not now", "Keep the recipe that is open", () => app.send("resume", "dismiss")),
  );
}

export function figureCard({ label, value, detail, meaning }, stale = false) {
  const [before, after] = value.includes("→") ? value.split(/(?<=→ )/) : ["", value];
  return h(
    ".figure",
    { title: meaning, "data-label": label, marks: { stale } },
    h(".figure-label", label),
    h(".figure-value", h("span.muted", before), h("b", after)),
    h(".figure-detail", { marks: { worse: /slower|larger/.test(detail) } }, detail || "\u00a0"),
  );
}

export function verdictChip(status, text, title = text) {
  return h(`span.verdict.${status}`, { title }, h("b", SIGNS[status]), text);
}

function lastEdit(effects) {
  const parts = effects.map(([text, isBetter]) => h(isBetter ? "b.better" : "b.worse", text.replace(" -", " −")));
  const title = "The change from the recipe that was scored before this one";
  return h("span.effects", { title }, "last edit:", parts.length ? parts : h("span", "no change"));
}

function figureCards({ figures, phase, latencyIsStale }, { hasData }) {
  const isTimed = figures.some(({ label }) => label === "latency") || !hasData;
  const untimed = { label: "latency", value: "…", meaning: "Measured once the accuracy is known." };
  const isStale = ({ label }) => (label === "latency" ? latencyIsStale : phase === "stale");
  return [...figures, ...(isTimed ? [] : [untimed])].map((figure) => figureCard(figure, isStale(figure)));
}

function verdictLine({ phase, scored, status, verdict, effects }, { readOnly }) {
  if (phase === "stale") return h("span.muted", "Updating…");
  if (phase === "partial") return h("span.muted", `On ${scored[0]} of ${scored[1]} samples so far…`);
  const advice = !readOnly && h("span.muted", "Sensitivity finds the cause. Auto-tune searches for a cure.");
  return [
    verdictChip(status, verdict, `${verdict}\n\n${VERDICT_MEANING}`),
    effects ? lastEdit(effects) : status === "missed" && advice,
  ];
}

function notes(texts) {
  const lines = texts.map((text) => h("", text));
  return h(".notes", h("details", h("summary", h("span", texts.join(" · "))), lines));
}

export function Strip() {
  const [{ facts }, strip] = [useApp(), usePanel("strip")];
  return h(
    ".strip",
    { "data-phase": strip?.phase, "data-revision": strip?.revision },
    h(".figures", strip ? figureCards(strip, facts) : h(".figure.muted", "Calibrating and quantizing…")),
    h(".verdict-line", strip && verdictLine(strip, facts)),
    h(".row.status", strip?.notes.length > 0 && notes(strip.notes), h(Progress)),
  );
}
