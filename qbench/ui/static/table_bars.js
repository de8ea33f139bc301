// The bars around the node table: its filter and menus, its column heads, and its foot.

import { COLUMNS } from "./columns.js";
import { button, count, h, Menu } from "./dom.js";
import { TextInput } from "./form.js";
import { useApp } from "./kernel.js";
import { historyStep } from "./keys.js";
import { KINDS } from "./rows.js";
import { useMemo, useRef } from "./vendor/hooks.mjs";

const GROUPINGS = [[0, "No groups"], ...[1, 2, 3, 4].map((depth) => [depth, `Scope, ${count(depth, "level")}`])];
const KEYS = "↑ ↓ move · Shift extends · Ctrl+A all · F float · Q w8a8 · A auto · / filter";

export function Controls({ view, change, leave }) {
  const [app, before] = [useApp(), useRef("")];
  function onkeydown(event) {
    if (event.key === "ArrowDown") leave();
    else if (!historyStep(event)) return;
    else if (historyStep(event) < 0) change({ filter: before.current });
    event.preventDefault();
    event.stopPropagation();
  }
  const filter = h(TextInput, {
    look: ".grow.filter",
    type: "search",
    placeholder: "Filter by name, op, precision or kernel",
    "aria-label": "Filter",
    text: view.filter,
    oninput: ({ target }) => change({ filter: target.value }),
    onfocus() {
      before.current = view.filter;
      app.send("selection", "keep");
    },
    onkeydown,
  });
  const menu = (label, key, choices, title) =>
    h(Menu, { label, choices, title, value: view[key], onpick: (value) => change({ [key]: value }) });
  return h(
    ".row.controls",
    filter,
    menu("Show", "kind", Object.keys(KINDS), "Layers are the nodes with weights or matrix products"),
    menu("Group", "depth", GROUPINGS, "Group nodes by the start of their names"),
  );
}

export function header(sort, setSort, all) {
  const heads = COLUMNS.map(({ key, label = key, first, meaning }) => {
    const direction = sort.key === key ? sort.direction : 0;
    const onclick = () => setSort(direction === -first ? {} : { key, direction: direction ? -first : first });
    const order = direction ? (direction > 0 ? "ascending" : "descending") : undefined;
    return h(`.cell.${key}`, { role: "columnheader", title: meaning, "aria-sort": order, onclick }, label);
  });
  return h(".tr.thead", { role: "row" }, h(".cell.check", all), heads);
}

export function Footer({ total, matching, selection: { listed, unlisted }, onpick, unfilter }) {
  const precisions = useMemo(() => [...new Set(listed.flatMap((node) => node.menu))], [listed]);
  const choices = [["", "Set to…"], ...precisions, "auto"];
  const hidden = "The filter hides these selected nodes, so edits in the table leave them alone. Click to show them.";
  return h(
    ".table-foot",
    h("span", matching < total ? `${matching} of ${count(total, "node")}` : count(total, "node")),
    listed.length > 0 && h("b", `${listed.length.toLocaleString("en")} selected`),
    precisions.length > 0 && h(Menu, { label: "Set the selected nodes", choices, value: "", onpick }),
    unlisted > 0 && button(`Show ${unlisted.toLocaleString("en")} hidden`, hidden, unfilter),
    h("span.muted.grow.keys", { title: KEYS }, useApp().facts.readOnly ? "" : KEYS),
  );
}
