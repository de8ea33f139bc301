// The toolbar, the offer to resume, and the verdict strip.

import { button, fill, h, mark, menu, region, svg } from "./dom.js";
import { searchViews } from "./search.js";

const SIGNS = { met: "✓", missed: "✕", inconclusive: "?", unmeasured: "–" };
const VERDICT_MEANING =
  "The figures against the budget, on the samples that guide your edits. Export confirms it on the written file. " +
  "Inconclusive: the figures are within the budget, but do not prove it. The Samples view shows how each output fares.";

export function toolbarView(app) {
  const { model, readOnly, hasData } = app.facts;
  const move = (steps) => () => app.send("toolbar", "move", { steps });
  const undo = button("Undo", "Go back one edit (Ctrl+Z)", move(-1));
  const redo = button("Redo", "Go forward one edit (Ctrl+Shift+Z)", move(1));
  app.watch("toolbar", ({ canUndo, canRedo }) => ([undo.disabled, redo.disabled] = [!canUndo, !canRedo]));
  const corners = svg(
    "svg",
    { class: "qb-icon", viewBox: "0 0 12 12" },
    svg("path", { d: "M1 4V1h3M8 1h3v3M11 8v3H8M4 11H1V8" }),
  );
  const meaning = "Calibration samples set the ranges. Other samples are scored after each edit.";
  const counts = h("span.muted.grow", { title: meaning });
  app.watch("toolbar", ({ samples }) => (counts.textContent = samples));
  const saved = button("Saved work", "Resume earlier work on this model", () => app.send("resume", "show"));
  app.watch("resume", (resume) => (saved.hidden = !resume?.offers.length || resume.open));
  const search = !readOnly && hasData && searchViews(app);
  const bar = h(
    ".toolbar",
    h("b.title", { title: model }, model),
    counts,
    saved,
    readOnly ? h("span.chip", { title: "Open the float model to edit." }, "read-only") : [undo, redo, search.buttons],
    !readOnly && button("Export…", "Write the quantized model", () => app.open("export"), ".primary"),
    Object.assign(
      button(corners, "Fill the window (Esc to leave)", () => app.toggleSize()),
      { ariaLabel: "Fill the window" },
    ),
  );
  return [bar, search.sheet];
}

export function resumeView(app) {
  const element = region(".message.note.resume", (offers) => {
    const saved = menu("Earlier work", offers, offers[0][0], () => {});
    return [
      "You have earlier work on this model:",
      offers.length > 1 ? saved : h("span", { title: offers[0][1] }, offers[0][1]),
      button(
        "Resume",
        "Restore that recipe, with its preprocessing and metric",
        () => app.send("resume", "resume", { name: offers[saved.selectedIndex][0] }),
        ".primary",
      ),
      button("Not now", "Keep the recipe that is open", () => app.send("resume", "dismiss")),
    ];
  });
  app.watch("resume", (resume) => element.show(resume?.open && resume.offers.length ? resume.offers : null));
  return element;
}

export function figureCard({ label, value, detail, meaning }, isStale = false) {
  const [before, after] = value.includes("→") ? value.split(/(?<=→ )/) : ["", value];
  const shown = h(".figure-value", h("span.muted", before), h("b", after));
  const card = h(
    ".figure",
    { title: meaning },
    h(".figure-label", label),
    shown,
    h(".figure-detail", detail || "\u00a0"),
  );
  card.dataset.label = label;
  mark(card.lastChild, "worse", /slower|larger/.test(detail));
  mark(card, "stale", isStale);
  return card;
}

export function verdictChip(status, text, title = text) {
  return h(`span.verdict.${status}`, { title }, h("b", SIGNS[status]), text);
}

function lastEdit(effects) {
  const parts = effects.map(([text, isBetter]) => h(isBetter ? "b.better" : "b.worse", text.replace(" -", " −")));
  const title = "The change from the recipe that was scored before this one";
  return h("span.effects", { title }, "last edit:", parts.length ? parts : h("span", "no change"));
}

export function stripView(app, progress) {
  const [cards, line] = [h(".figures"), h(".verdict-line")];
  const notes = region(".notes", (texts) =>
    h(
      "details",
      h("summary", h("span", texts.join(" · "))),
      texts.map((text) => h("", text)),
    ),
  );
  const advice = !app.facts.readOnly && h("span.muted", "Sensitivity finds the cause. Auto-tune searches for a cure.");
  const element = h(".strip", cards, line, h(".row.status", notes, progress));
  app.watch("strip", (strip) => {
    notes.show(strip?.notes.length ? strip.notes : null);
    if (!strip) return fill(cards, h(".figure.muted", "Calibrating and quantizing…"));
    const { figures, phase, revision, scored, status, verdict, effects, latencyIsStale } = strip;
    Object.assign(element.dataset, { phase, revision });
    const isTimed = figures.some(({ label }) => label === "latency") || !app.facts.hasData;
    const untimed = { label: "latency", value: "…", meaning: "Measured once the accuracy is known." };
    const isStale = ({ label }) => (label === "latency" ? latencyIsStale : phase === "stale");
    fill(
      cards,
      [...figures, ...(isTimed ? [] : [untimed])].map((figure) => figureCard(figure, isStale(figure))),
    );
    if (phase === "stale") fill(line, h("span.muted", "Updating…"));
    else if (phase === "partial") fill(line, h("span.muted", `On ${scored[0]} of ${scored[1]} samples so far…`));
    else
      fill(
        line,
        verdictChip(status, verdict, `${verdict}\n\n${VERDICT_MEANING}`),
        effects ? lastEdit(effects) : status === "missed" && advice,
      );
  });
  return element;
}
