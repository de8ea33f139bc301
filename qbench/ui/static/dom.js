// Describing elements to Preact. Text only ever becomes text nodes, so a name from a model or a data set is never markup.

import { useOptimistic } from "./kernel.js";
import { useLayoutEffect, useRef, useState } from "./vendor/hooks.mjs";
import { createElement } from "./vendor/preact.mjs";

/**
 * Describe an element or a component, as in `h("button.primary", { onclick }, "Go")`. The properties may be left out.
 * `marks` holds further classes, each with whether it applies. Every class gets the prefix "qb-".
 */
export function h(type, ...children) {
  const given = children[0]?.constructor === Object ? children.shift() : {};
  if (typeof type !== "string") return createElement(type, given, ...children);
  const [[tag, ...classes], { marks = {}, ...properties }] = [type.split("."), given];
  const names = [...classes, ...Object.keys(marks).filter((name) => marks[name])].map((name) => `qb-${name}`);
  return createElement(tag || "div", { class: names.join(" ") || undefined, ...properties }, ...children);
}

/** A button that is `disabled` still holds the focus. The second click of a double click counts only if it `repeats`. */
export function button(label, title, onclick, { look = "", disabled = false, repeats = false, ...others } = {}) {
  const press = (event) => disabled || (event.detail > 1 && !repeats) || onclick();
  return h(
    `button.button${look}`,
    { type: "button", title, onclick: press, "aria-disabled": disabled, ...others },
    label,
  );
}

/** `choices` are values, or [value, text] pairs. If `onpick` returns an answer, the pick shows until that has come. */
export function Menu({ label, choices, value, onpick, look = ".input", ...others }) {
  const [[shown, propose], select] = [useOptimistic(value), useRef()];
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, String(choice)]));
  useLayoutEffect(() => {
    const index = pairs.findIndex(([choice]) => choice === shown);
    if (select.current.selectedIndex !== index) select.current.selectedIndex = index;
  });
  function onchange({ target }) {
    const [picked] = pairs[target.selectedIndex];
    propose(picked, onpick(picked));
  }
  const options = pairs.map(([, text]) => h("option", text));
  return h(`select${look}`, { ref: select, "aria-label": label, title: label, onchange, ...others }, options);
}

/** A checkbox, which is partly ticked where `value` is null. `onpick` is as for `Menu`. */
export function Check({ label, value, onpick, ...others }) {
  const [shown, propose] = useOptimistic(value);
  const onchange = ({ target }) => propose(target.checked, onpick(target.checked));
  const state = { checked: Boolean(shown), indeterminate: shown === null };
  return h("input", { type: "checkbox", "aria-label": label, ...state, onchange, ...others });
}

/** A row of tabs, from [value, text, tooltip] triples. `onpick` is as for `Menu`. */
export function Tabs({ choices, value, onpick, look = ".tabs" }) {
  const [shown, propose] = useOptimistic(value);
  const tab = ([choice, text, title]) => {
    const onclick = () => propose(choice, onpick(choice));
    return h("button", { role: "tab", title, "aria-selected": choice === shown, onclick }, text);
  };
  return h(look, { role: "tablist" }, choices.map(tab));
}

/** `current` is the index of a row to highlight. */
export function grid(header, rows, current) {
  const cells = (tag, contents) => contents.map((content) => h(tag, content));
  return h(
    "table.grid",
    header && h("tr", cells("th", header)),
    rows.map((contents, index) => h("tr", { marks: { current: index === current } }, cells("td", contents))),
  );
}

/** Return the width and height of the element that a ref holds, which are zero while it is hidden. */
export function useSize(ref) {
  const [size, setSize] = useState([0, 0]);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setSize([contentRect.width, contentRect.height]));
    observer.observe(ref.current);
    return () => observer.disconnect();
  }, [ref]);
  return size;
}

export const short = (value, digits = 3) => String(Number((+value).toPrecision(digits)));
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function sizeText(bytes) {
  return bytes >= 1e6 ? `${short(bytes / 1e6)} MB` : bytes >= 1e3 ? `${short(bytes / 1e3)} kB` : `${bytes} B`;
}

/** Show a name so that it loses its start, not its end, where it does not fit. */
export const tail = (name, title = name) => h("span.tail", { title }, h("bdi", name));
