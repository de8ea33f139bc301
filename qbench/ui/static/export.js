// The options of the exported file, and everything that can be written.

import { button, h, mark, region } from "./dom.js";
import { form } from "./form.js";
import { figureCard, verdictChip } from "./header.js";

export function exportView(app) {
  const send = (action, values) => app.send("export", action, values);
  const optionsForm = () => region("", (fields) => form(fields, (name, value) => send("option", { name, value })));
  const [options, more] = [optionsForm(), optionsForm()];
  const paths = {};

  function fileRow(kind, ...controls) {
    const onchange = () => send("path", { kind, path: paths[kind].value });
    paths[kind] = h("input.input.grow", {
      ariaLabel: `${kind} file`,
      title: "Relative to the notebook's folder",
      spellcheck: false,
      onchange,
    });
    return h(".row", paths[kind], controls);
  }

  const result = region(".result", ({ file, samples, figures, status, verdict, outdated }) => [
    h(
      "p",
      h("b", file),
      samples ? `, scored as written on ${samples} confirming samples` : "",
      outdated && h("b.worse", " (the recipe has changed since)"),
    ),
    h(
      ".figures",
      figures.map((figure) => figureCard(figure)),
    ),
    verdictChip(status, verdict),
  ]);
  const code = h("pre.code");
  const copy = button("Copy", "Copy the code", () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(code.textContent).catch(() => {}); // without permission, it stays selected
  });
  const withSamples = h("input", { type: "checkbox" });

  const model = h(
    "section",
    h("h4", "Model"),
    options,
    h("details", h("summary", "More options"), more),
    fileRow(
      "model",
      button("Export model", "Write the model, and score the written file", () => send("model"), ".primary"),
    ),
    result,
  );
  const recipe = h(
    "section",
    h(
      "h4.term",
      { title: "Every choice, as JSON. Replayed on the same model and data, it gives the same file." },
      "Recipe",
    ),
    fileRow(
      "recipe",
      button("Save recipe", "Write the recipe", () => send("recipe")),
      button("Load", "Apply a recipe, or that of a model that qbench exported", () => send("load")),
    ),
  );
  const report = h(
    "section",
    h("h4.term", { title: "One HTML file that opens offline." }, "Report"),
    fileRow(
      "report",
      button("Write report", "Write the report", () => send("report", { include_samples: withSamples.checked })),
    ),
    h("label.row", withSamples, "Include the worst samples' pictures or text"),
    h("h4.term", { title: "CSV or JSON, by the file's suffix." }, "Tables"),
    ["nodes", "tensors"].map((table) =>
      fileRow(
        table,
        button(`Write ${table}`, `Write the table of ${table}`, () => send("table", { table })),
      ),
    ),
  );
  const python = h("section", h(".row", h("h4.grow", "Python that reproduces this"), copy), code);

  let shown;
  function show(data = shown, evenIfSame = false) {
    if (!(shown = data)) return;
    for (const [kind, path] of Object.entries(data.paths))
      if (paths[kind] !== document.activeElement) paths[kind].value = path;
    options.show(data.options, evenIfSame);
    more.show(data.more, evenIfSame);
    result.show(data.result);
    mark(result, "stale", data.result?.outdated);
    if (code.textContent !== data.code) code.textContent = data.code;
  }
  app.watch("export", show);
  app.onRefusal(() => show(shown, true));
  return app.facts.readOnly
    ? h(".page.export", report)
    : h(".page.export", h("", model, recipe), h("", report, python));
}
