// Building elements. Text only ever becomes text nodes, so a name from a model or a data set is never markup.

const present = (children) => children.flat(3).filter((child) => child || child === 0);

/** `h("button.primary", { onclick }, "Go")`. The properties may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.className = classes.map((name) => `qb-${name}`).join(" ");
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  element.append(...present(children));
  for (const [name, value] of Object.entries(properties)) {
    // As a property, a handler that happened to return false would cancel its event.
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element[name] = value;
  }
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));
export const mark = (element, name, isOn) => element.classList.toggle(`qb-${name}`, Boolean(isOn));

/** An element that is rebuilt only when its data changes, so that typing in it is not interrupted. */
export function region(selector, build) {
  const element = h(selector);
  let shown;
  element.show = (data, evenIfSame = false) => {
    const key = JSON.stringify(data ?? null);
    if (key === shown && !evenIfSame) return;
    shown = key;
    const focused = element.contains(document.activeElement) && document.activeElement.ariaLabel;
    element.hidden = !data;
    fill(element, data && build(data));
    if (focused) element.querySelector(`[aria-label="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  };
  return element;
}

export function button(label, title, onclick, look = "") {
  return h(`button.button${look}`, { title, onclick, type: "button" }, label);
}

/** `choices` are values, or [value, text] pairs. */
export function menu(label, choices, value, onpick, title = label) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, String(choice)]));
  const onchange = () => onpick(pairs[select.selectedIndex][0]);
  const select = h(
    "select.input",
    { ariaLabel: label, title, onchange },
    pairs.map(([, text]) => h("option", text)),
  );
  select.selectedIndex = pairs.findIndex(([choice]) => choice === value);
  return select;
}

/** A row of tabs, from [value, text, tooltip] triples. */
export function tabs(selector, choices, onpick) {
  const buttons = choices.map(([value, text, title]) =>
    h("button", { role: "tab", title, onclick: () => onpick(value) }, text),
  );
  const element = h(selector, { role: "tablist" }, buttons);
  element.pick = (picked) => buttons.forEach((tab, i) => (tab.ariaSelected = choices[i][0] === picked));
  return element;
}

export function grid(header, rows) {
  const line = (tag, cells) =>
    h(
      "tr",
      cells.map((cell) => h(tag, cell)),
    );
  return h(
    "table.grid",
    header && line("th", header),
    rows.map((cells) => line("td", cells)),
  );
}

export const short = (value, digits = 3) => String(Number((+value).toPrecision(digits)));
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function sizeText(bytes) {
  return bytes >= 1e6 ? `${short(bytes / 1e6)} MB` : bytes >= 1e3 ? `${short(bytes / 1e3)} kB` : `${bytes} B`;
}

/** A name that loses its start, not its end, where it does not fit. */
export const tail = (name) => h("span.tail", { title: name }, h("bdi", name));
