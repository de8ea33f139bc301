// The options of the exported file, and everything that can be written.

import { button, Check, h } from "./dom.js";
import { Field, fieldList, refusalNote, useForm } from "./form.js";
import { figureCard, verdictChip } from "./header.js";
import { usePanel } from "./kernel.js";
import { useRef, useState } from "./vendor/hooks.mjs";

const WRITERS = {
  model: ["Export model", "Write the model, and score the written file"],
  recipe: ["Save recipe", "Write the recipe"],
  report: ["Write report", "Write the report"],
  nodes: ["Write nodes", "Write the table of nodes"],
  tensors: ["Write tensors", "Write the table of tensors"],
};

/** A file's path and its buttons. Nothing is written while a field of the form `options` is refused. */
function FileRow({ kind, options, values }) {
  const [{ paths, taken }, form] = [usePanel("export"), useForm()];
  const write = (replace) => () => form.submit("export", "write", { kind, replace, ...values }, [options]);
  const load = () => form.submit("export", "load");
  const edit = (path) => ["export", "path", { kind, path: path ?? "" }];
  const title = "Relative to the notebook's folder";
  return [
    h(
      ".row",
      h(Field, { label: `${kind} file`, value: paths[kind], edit, form, local: true, look: ".grow", title }),
      button(...WRITERS[kind], write(false), { look: kind === "model" ? ".primary" : "" }),
      kind === "recipe" && button("Load", "Apply a recipe, or that of a model that qbench exported", load),
      refusalNote(form.refusal),
    ),
    taken[kind] &&
      h(
        ".message.warning.question",
        { role: "alert" },
        button("Replace", "Write over that file", write(true)),
        h("span", `${taken[kind]} exists. Replace it, or choose another name.`),
      ),
  ];
}

function result({ file, samples, figures, status, verdict, outdated }) {
  const cards = figures.map((figure) => figureCard(figure));
  return h(
    ".result",
    { marks: { stale: outdated } },
    h(
      "p",
      h("b", file),
      samples ? `, scored as written on ${samples} confirming samples` : "",
      outdated && h("b.worse", " (the recipe has changed since)"),
    ),
    h(".figures", cards),
    verdictChip(status, verdict),
  );
}

function Code({ code }) {
  const block = useRef();
  function copy() {
    getSelection().selectAllChildren(block.current);
    navigator.clipboard?.writeText(code).catch(() => {}); // without permission, it stays selected
  }
  return h(
    "section",
    h(".row", h("h4.grow", "Python that reproduces this"), button("Copy", "Copy the code", copy)),
    h("pre.code", { ref: block }, code),
  );
}

export function Export() {
  const [data, options, [withSamples, setWithSamples]] = [usePanel("export"), useForm(), useState(false)];
  if (!data) return null;
  const file = (kind, values) => h(FileRow, { kind, options, values });
  const heading = (text, title) => h("h4.term", { title }, text);
  const report = h(
    "section",
    heading("Report", "One HTML file that opens offline."),
    file("report", { include_samples: withSamples }),
    h(
      "label.row",
      h(Check, { value: withSamples, onpick: setWithSamples }),
      "Include the worst samples' pictures or text",
    ),
    heading("Tables", "CSV or JSON, by the file's suffix."),
    file("nodes"),
    file("tensors"),
  );
  if (!data.options) return h(".page.export", report);

  const list = (fields) => fieldList(fields, (name, value) => ["export", "option", { name, value }], { form: options });
  const model = h(
    "section",
    h("h4", "Model"),
    list(data.options),
    h("details", h("summary", "More options"), list(data.more)),
    file("model"),
    data.result && result(data.result),
  );
  const recipe = h(
    "section",
    heading("Recipe", "Every choice, as JSON. Replayed on the same model and data, it gives the same file."),
    file("recipe"),
  );
  return h(".page.export", h("", model, recipe), h("", report, h(Code, { code: data.code })));
}
