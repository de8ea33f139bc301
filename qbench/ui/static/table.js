// The node table. Only the rows in sight exist, so its speed does not depend on the model's size.

import { COLUMNS, rowView } from "./columns.js";
import { count, fill, h, mark, menu, region } from "./dom.js";
import { arrange, KINDS } from "./rows.js";

const ROW_PX = 24;
const SPARE_ROWS = 4;
const PRECISION_KEYS = { f: "float", q: "w8a8", a: "auto" };
const GROUPINGS = [[0, "No groups"], ...[1, 2, 3, 4].map((depth) => [depth, `Scope, ${count(depth, "level")}`])];
const KEYS = "↑ ↓ move · Shift extends · Ctrl+A all · F float · Q w8a8 · A auto · / filter";

export function tableView(app) {
  const view = { filter: "", kind: "All nodes", depth: 0, sort: {}, expanded: new Set() };
  const marks = { selected: new Set(), focused: "", most: {}, expanded: view.expanded, pending: new Map() };
  let [outline, results, nodes, matching, rows, anchor, elements] = [null, null, [], [], [], "", new Map()];

  const change = (changes) => {
    Object.assign(view, changes);
    scroller.scrollTop = 0;
    rearrange();
  };
  const filter = h("input.input.grow", {
    type: "search",
    placeholder: "Filter by name, op, precision or kernel",
    ariaLabel: "Filter",
    oninput: () => change({ filter: filter.value.trim() }),
    onkeydown: ({ key }) => key === "ArrowDown" && scroller.focus(),
  });
  const all = h("input", {
    type: "checkbox",
    ariaLabel: "Select all",
    onchange: () => select(all.checked ? matching : []),
  });
  const heads = COLUMNS.map(({ key, label = key, first, meaning }) => {
    const next = ({ key: by, direction }) =>
      by !== key ? { key, direction: first } : direction === first ? { key, direction: -first } : {};
    return h(
      `.cell.${key}`,
      { role: "columnheader", title: meaning, onclick: () => change({ sort: next(view.sort) }) },
      label,
    );
  });
  const body = h(".tbody");
  const head = h(".tr.thead", { role: "row" }, h(".cell.check", all), heads);
  const scroller = h(
    ".table",
    { role: "grid", tabIndex: 0, ariaMultiSelectable: true, onscroll: paint, onkeydown },
    head,
    body,
  );
  const footer = region(".table-foot", ({ shown, picked, precisions }) => [
    h("span", shown),
    picked > 0 && h("b", `${picked.toLocaleString("en")} selected`),
    precisions.length > 0 &&
      menu(
        "Set the selected nodes",
        [["", "Set to…"], ...precisions, "auto"],
        "",
        (to) => to && setPrecision([...marks.selected], to),
      ),
    h("span.muted.grow.keys", { title: KEYS }, app.facts.readOnly ? "" : KEYS),
  ]);

  const nodesOf = (some) => some.flatMap((row) => row.members ?? [row]);
  const indexOf = (key) => rows.findIndex((row) => row.key === key);

  function setPrecision(names, precision) {
    if (app.facts.readOnly || !names.length) return;
    if (precision !== "auto" && names.length === 1) marks.pending.set(names[0], precision);
    app.send("nodes", "set", { nodes: names, settings: { precision } });
    footer.show(null);
    scroller.focus({ preventScroll: true });
    paint();
  }

  function select(some, focus = some[0]) {
    marks.selected = new Set(nodesOf(some).map((node) => node.name));
    marks.focused = focus?.key ?? marks.focused;
    app.send("selection", "nodes", {
      nodes: [...marks.selected],
      node: focus ? nodesOf([focus])[0].name : "",
      view: app.id,
    });
    paint();
  }

  function toggle(row) {
    const own = new Set(nodesOf([row]));
    const wasOn = [...own].every((node) => marks.selected.has(node.name));
    select(
      nodes.filter((node) => (own.has(node) ? !wasOn : marks.selected.has(node.name))),
      row,
    );
  }

  function goTo(row, extend) {
    const ends = [indexOf(extend && indexOf(anchor) >= 0 ? anchor : (anchor = row.key)), indexOf(row.key)];
    select(rows.slice(Math.min(...ends), Math.max(...ends) + 1), row);
  }

  function expand(row, isOpen = !view.expanded.has(row.key)) {
    view.expanded[isOpen ? "add" : "delete"](row.key);
    rearrange();
  }

  function reveal() {
    const top = indexOf(marks.focused) * ROW_PX;
    if (top >= 0)
      scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + 2 * ROW_PX - scroller.clientHeight));
  }

  body.addEventListener("click", (event) => {
    const row = event.target.closest(".qb-tr")?.row;
    if (!row) return;
    if (event.target.closest("select")) return marks.selected.has(row.name) || row.members || goTo(row);
    scroller.focus({ preventScroll: true });
    if (event.shiftKey) return goTo(row, true);
    if (event.ctrlKey || event.metaKey || event.target.closest(".qb-check")) return toggle(row);
    if (!row.members) return goTo(row);
    marks.focused = row.key;
    expand(row);
  });

  function onkeydown(event) {
    if (event.target !== scroller || !rows.length) return;
    const { key, shiftKey, ctrlKey, metaKey } = event;
    const [at, page] = [indexOf(marks.focused), Math.floor(scroller.clientHeight / ROW_PX) - 2];
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[key];
    if (step) {
      goTo(rows[Math.min(Math.max(at + step, 0), rows.length - 1)], shiftKey);
      reveal();
    } else if (ctrlKey || metaKey) {
      if (key !== "a") return;
      select(matching);
    } else if (key === " " && at >= 0) toggle(rows[at]);
    else if (/^Arrow/.test(key) && rows[at]?.members) expand(rows[at], key === "ArrowRight");
    else if (key === "/") filter.focus();
    else if (key.toLowerCase() in PRECISION_KEYS) setPrecision([...marks.selected], PRECISION_KEYS[key.toLowerCase()]);
    else return;
    event.preventDefault();
  }

  function paint() {
    const first = Math.max(Math.floor(scroller.scrollTop / ROW_PX) - SPARE_ROWS, 0);
    const inSight = rows.slice(first, first + Math.ceil(scroller.clientHeight / ROW_PX) + 2 * SPARE_ROWS);
    const create = () =>
      rowView((row, precision) =>
        setPrecision(
          nodesOf([row]).map((node) => node.name),
          precision,
        ),
      );
    elements = new Map(inSight.map((row) => [row.key, elements.get(row.key) ?? create()]));
    inSight.forEach((row) => elements.get(row.key).show(row, marks));
    const wanted = [...elements.values()];
    if (wanted.length !== body.children.length || wanted.some((row, i) => row !== body.children[i])) fill(body, wanted);
    body.style.cssText = `padding-top:${first * ROW_PX}px;height:${rows.length * ROW_PX}px`;

    const picked = nodes.filter((node) => marks.selected.has(node.name));
    all.checked = matching.length > 0 && matching.every((node) => marks.selected.has(node.name));
    footer.show({
      shown:
        matching.length < nodes.length
          ? `${matching.length} of ${count(nodes.length, "node")}`
          : count(nodes.length, "node"),
      picked: picked.length,
      precisions: [...new Set(picked.flatMap((node) => node.menu))],
    });
  }

  function rearrange() {
    ({ matching, rows } = arrange(nodes, view));
    for (const { key, bar } of COLUMNS)
      if (bar) marks.most[key] = rows.reduce((most, row) => Math.max(most, row[key] || 0), 0);
    const { key, direction } = view.sort;
    heads.forEach(
      (cell, i) => (cell.ariaSort = COLUMNS[i].key !== key ? null : direction > 0 ? "ascending" : "descending"),
    );
    mark(scroller, "grouped", view.depth);
    paint();
  }

  function load() {
    if (!outline || !results) return;
    const { precision, kernel, reason, sqnr, harm, ms, bytes, isLayer, isEdited } = results.columns;
    const isFirst = !nodes.length;
    nodes = outline.name.map((name, i) => ({
      key: `node ${name}`,
      name,
      op: outline.op[i],
      menu: outline.menus[outline.menu[i]] ?? [],
      precision: precision[i],
      kernel: kernel[i],
      reason: reason[i],
      sqnr: +sqnr[i],
      harm: +harm?.[i],
      ms: +ms?.[i],
      bytes: bytes[i],
      isLayer: isLayer[i],
      isEdited: isEdited[i],
    }));
    mark(scroller, "has-harm", harm);
    if (!results.stale.includes("candidate")) marks.pending.clear();
    for (const { key, stale } of COLUMNS) mark(scroller, `stale-${key}`, results.stale.includes(stale));
    rearrange();
    if (isFirst) reveal();
  }

  app.sortByHarm = () => change({ sort: { key: "harm", direction: -1 } });
  app.watch("outline", (data) => load((outline = data)));
  app.watch("nodes", (data) => load((results = data)));
  app.watch("selection", (selection) => {
    if (!selection || (selection.origin === app.id && marks.focused)) return;
    [marks.selected, marks.focused] = [new Set(selection.nodes), (anchor = `node ${selection.node}`)];
    const scope = rows.find((row) => row.members?.some((node) => node.key === anchor));
    scope ? expand(scope, true) : paint();
    reveal();
  });
  new ResizeObserver(() => paint(reveal())).observe(scroller);

  const kinds = menu(
    "Show",
    Object.keys(KINDS),
    view.kind,
    (kind) => change({ kind }),
    "Layers are the nodes with weights or matrix products",
  );
  const groups = menu("Group", GROUPINGS, 0, (depth) => change({ depth }), "Group nodes by the start of their names");
  return [h(".row.controls", filter, kinds, groups), scroller, footer];
}
