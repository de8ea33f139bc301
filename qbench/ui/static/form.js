// Fields, and the actions that depend on them. A null value is empty, or differs among the selected nodes.

import { Check, h, Menu } from "./dom.js";
import { Draft } from "./draft.js";
import { useApp, useRedraw } from "./kernel.js";
import { hasFocus, historyStep } from "./keys.js";
import { useLayoutEffect, useRef, useState } from "./vendor/hooks.mjs";

const LABELS = {
  max_kl: "max KL",
  min_sqnr_db: "min SQNR, dB",
  max_size_mb: "max size, MB",
  time_limit_s: "time limit, s",
  integer_io: "integer I/O",
};
const BLOCKED = "Nothing was done. Correct the marked field, or revert it.";

/** The fields that an action depends on. `refusal` says why its last action did not run, until a field changes. */
class Form {
  drafts = new Set();
  refusal = "";

  constructor(app, redraw) {
    Object.assign(this, { app, redraw });
  }

  touch(refusal = "") {
    if (refusal === this.refusal) return;
    this.refusal = refusal;
    this.redraw();
  }

  retry() {
    for (const draft of this.drafts) if (draft.isRefused) draft.commit();
  }

  revert() {
    for (const draft of this.drafts) draft.revert();
  }

  /** Send an action that runs only if all that this form and the `others` show is accepted. Return whether it ran. */
  async submit(panel, action, values, others = []) {
    const drafts = [this, ...others].flatMap((form) => [...form.drafts]);
    const refused = () => drafts.find((draft) => draft.isRefused);
    for (const draft of drafts) draft.commit();
    const needs = drafts.flatMap((draft) => draft.state?.ticket ?? []);
    const refusal = refused() ? BLOCKED : await this.app.send(panel, action, values, { needs, inPlace: true });
    const culprit = refusal && refused();
    if (culprit) culprit.field.reveal();
    this.touch(culprit ? BLOCKED : refusal);
    return !refusal;
  }
}

export function useForm() {
  const [app, redraw] = [useApp(), useRedraw()];
  return useState(() => new Form(app, redraw))[0];
}

export const refusalNote = (text, ...more) => text && h("small.refusal", { role: "alert" }, text, ...more);

/** A text input whose caret and selection survive a change of its text. */
export function TextInput({ text, look = "", ...others }) {
  const ref = useRef();
  useLayoutEffect(() => {
    const input = ref.current;
    const { value, selectionStart: start, selectionEnd: end } = input;
    if (value === text) return;
    input.value = text;
    if (!hasFocus(input)) return;
    const place = (at) => (at === value.length ? text.length : at);
    input.setSelectionRange(start && place(start), place(end));
  });
  return h(`input.input${look}`, { ref, spellcheck: false, autocomplete: "off", ...others });
}

function textOf(value) {
  const text = typeof value === "object" ? JSON.stringify(value) : String(value);
  return value === null || value === undefined || text === "{}" ? "" : text;
}

const choiceText = (choice) => (choice === true ? "on" : choice === false ? "off" : String(choice));

/**
 * One value that the kernel checks. What the user enters stays until the kernel takes it, and a refusal stays marked.
 *
 * `kind` is one of those in forms.py. `edit(value)` returns the [panel, action, values] that set it, and `form` is
 * from `useForm`. `error` is a fault that the kernel found later. `subject` names what the value belongs to, if that
 * can change. With `resends`, Enter sends even an unchanged text. A `local` value is no part of the recipe, so Ctrl+Z
 * in its field undoes only its own last change. Other properties go to the element.
 */
export function Field({ label, kind = "text", value, choices, edit, form, error, subject, resends, local, ...others }) {
  const [app, redraw] = [useApp(), useRedraw()];
  const [[draft], [id]] = [useState(() => new Draft(app, redraw)), useState(() => `qb-${Math.random()}`)];
  const text = textOf(value);

  function reveal() {
    const control = app.root.querySelector(`[id="${id}"]`);
    control.closest("details")?.setAttribute("open", "");
    control.focus();
  }
  draft.field = { label, kind, edit, form, reveal, shown: ["choice", "check"].includes(kind) ? value : text };
  useLayoutEffect(() => {
    form?.drafts.add(draft);
    return () => form?.drafts.delete(draft);
  }, [form, draft]);
  useLayoutEffect(() => () => draft.abandon(), [draft, subject]);
  useLayoutEffect(() => {
    if (draft.isRefused) draft.revert(); // as after an undo
  }, [draft, text]);

  function onkeydown(event) {
    const step = historyStep(event);
    if (event.key === "Enter" && !event.isComposing) {
      if (resends && !draft.state) draft.enter(text);
      return draft.commit();
    }
    if ((event.key === "Escape" || step < 0) && (draft.isTyped || draft.isRefused)) draft.revert();
    else if (!step || (app.facts && !local)) return;
    else if (step < 0) draft.undo();
    event.preventDefault();
    event.stopPropagation();
  }
  function onpick(picked) {
    draft.enter(picked);
    draft.commit();
  }

  const refusal = draft.state ? draft.state.refusal : error;
  const shared = { id, onkeydown, "aria-invalid": Boolean(refusal), ...others };
  const picking = { label, value: draft.state ? draft.state.entry : value, onpick, ...shared };
  const typing = {
    "aria-label": label,
    text: draft.state?.entry ?? text,
    oninput: ({ target }) => draft.enter(target.value),
    // A field also blurs when the user looks at another window, and may then be half typed.
    onblur: ({ target }) => draft.isTyped && !hasFocus(target) && draft.commit(),
    ...shared,
  };
  const revert = {
    type: "button",
    tabIndex: -1,
    title: "Go back to the last value (Esc)",
    onclick: () => draft.revert(),
  };
  return [
    kind === "choice"
      ? h(Menu, { choices: choices.map((choice) => [choice, choiceText(choice)]), ...picking })
      : kind === "check"
        ? h(Check, picking)
        : h(TextInput, typing),
    refusalNote(refusal, draft.state && h("button.revert", revert, "Revert")),
  ];
}

/**
 * Lay out the fields that forms.py describes. `edit(name, value)` and the other options are as for `Field`.
 * With `explained`, each meaning is written out under its field, and not only in the tooltip.
 */
export function fieldList(fields, edit, { explained = false, ...options } = {}) {
  const rows = fields.map(({ name, meaning, fixed, kind, value, choices, error }) => {
    const title = meaning + (fixed ? " The target leaves no choice." : "");
    const own = { label: name, kind, value, choices, error, title, disabled: fixed };
    return h(
      "label.field",
      { key: name, title },
      h("span", LABELS[name] ?? name.replaceAll("_", " ")),
      h(Field, { ...own, edit: (entered) => edit(name, entered), ...options }),
      explained && h("small", title),
    );
  });
  return h(".form", { marks: { explained } }, rows);
}
