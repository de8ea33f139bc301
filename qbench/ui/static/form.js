// Forms, from the fields that forms.py describes. A null value is empty, or differs among the selected nodes.

import { h, menu } from "./dom.js";

const LABELS = {
  max_kl: "max KL",
  min_sqnr_db: "min SQNR, dB",
  max_size_mb: "max size, MB",
  time_limit_s: "time limit, s",
  integer_io: "integer I/O",
};

function parse({ kind }, text) {
  if (!text.trim()) return null;
  if (kind === "text") return text.trim();
  for (const attempt of [text, `[${text}]`]) {
    try {
      return JSON.parse(attempt.replace(/(^|[^\d])\.(\d)/g, "$10.$2"));
    } catch {} // Python then refuses the text, and says what it expects.
  }
  return text;
}

function control(field, change) {
  const { name, kind, value, choices, meaning } = field;
  if (kind === "choice") {
    const texts = choices.map((choice) => [choice, choice === true ? "on" : choice === false ? "off" : String(choice)]);
    return menu(name, texts, value, change, meaning);
  }
  if (kind === "check") {
    const onchange = ({ target }) => change(target.checked);
    return h("input", { type: "checkbox", ariaLabel: name, checked: value, indeterminate: value === null, onchange });
  }
  const text = value === null ? "" : typeof value === "object" ? JSON.stringify(value) : value;
  const onchange = ({ target }) => change(parse(field, target.value));
  return h("input.input", { ariaLabel: name, value: text === "{}" ? "" : text, spellcheck: false, onchange });
}

/** With `explained`, each meaning is written out under its field, and not only in the tooltip. */
export function form(fields, onchange, explained = false) {
  const rows = fields.map((field) => {
    const input = Object.assign(
      control(field, (value) => onchange(field.name, value)),
      { disabled: field.fixed },
    );
    const title = field.meaning + (field.fixed ? " The target leaves no choice." : "");
    return h(
      "label.field",
      { title },
      h("span", LABELS[field.name] ?? field.name.replaceAll("_", " ")),
      input,
      explained && h("small", title),
    );
  });
  return h(explained ? ".form.explained" : ".form", rows);
}
