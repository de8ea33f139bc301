// The node table. Only the rows in sight exist, so its speed does not depend on the model's size.

import { COLUMNS, rowView } from "./columns.js";
import { Check, h, useSize } from "./dom.js";
import { useApp, usePanel, useRedraw } from "./kernel.js";
import { arrange, namesOf, nodesFrom } from "./rows.js";
import { useSelection } from "./selection.js";
import { Controls, Footer, header } from "./table_bars.js";
import { useLayoutEffect, useMemo, useRef, useState } from "./vendor/hooks.mjs";

const ROW_PX = 24;
const SPARE_ROWS = 4;
const PRECISION_KEYS = { f: "float", q: "w8a8", a: "auto" };
const UNFILTERED = { filter: "", kind: "All nodes" };

const outside = (scope) => (node) => !scope.members.includes(node);

/** Return the precision to show for a row, and the function that sets one. A pick shows until its results arrive. */
function usePrecisions(results) {
  const [app, redraw, [picks]] = [useApp(), useRedraw(), useState(new Map())];
  for (const [key, { revision }] of picks) if (revision <= results.revision) picks.delete(key);

  async function set(rows, precision) {
    if (app.facts.readOnly || !rows.length || precision === "mixed") return;
    const pick = { precision };
    for (const row of rows) {
      if (row.menu.includes(precision)) picks.set(row.key, pick);
      else picks.delete(row.key);
    }
    redraw();
    const refusal = await app.send("nodes", "set", { nodes: namesOf(rows), settings: { precision } });
    pick.revision = refusal ? 0 : (app.read("strip")?.revision ?? 0);
    redraw();
  }
  return [(row) => picks.get(row.key)?.precision ?? row.precision, set];
}

/** Call `handle` for the keys that no control takes, wherever in the workbench the focus is, while the table shows. */
function useTableKeys(scroller, handle) {
  const { root } = useApp();
  useLayoutEffect(() => {
    function onkeydown(event) {
      const { target, key, altKey, ctrlKey, metaKey } = event;
      const isInMenu = target.matches("select:not(.qb-tr *)") && !ctrlKey && !metaKey;
      const isTaken = isInMenu || target.closest("input:not([type=checkbox]), [role=dialog]");
      const isPress = key === " " && target.matches("button, input, summary");
      if (isTaken || isPress || altKey || scroller.current.closest("[hidden]")) return;
      if (handle(event)) event.preventDefault();
    }
    root.addEventListener("keydown", onkeydown);
    return () => root.removeEventListener("keydown", onkeydown);
  });
}

export function Table({ sort, setSort }) {
  const [app, outline, results] = [useApp(), usePanel("outline"), usePanel("nodes")];
  const [view, setView] = useState({ ...UNFILTERED, depth: 0, expanded: new Set() });
  const nodes = useMemo(() => nodesFrom(outline, results), [outline, results]);
  const { matching, rows } = useMemo(() => arrange(nodes, { ...view, sort }), [nodes, view, sort]);
  const selection = useSelection({ matching, rows });
  const [precisionOf, setPrecision] = usePrecisions(results ?? {});
  const most = useMemo(() => {
    const largest = ({ key }) => [key, rows.reduce((best, row) => Math.max(best, row[key] || 0), 0)];
    return Object.fromEntries(COLUMNS.filter(({ bar }) => bar).map(largest));
  }, [rows]);

  const [scroller, [topRow, setTopRow]] = [useRef(), useState(0)];
  const [, height] = useSize(scroller);
  const focus = () => scroller.current.focus({ preventScroll: true });
  const onscroll = () => setTopRow(Math.floor(scroller.current.scrollTop / ROW_PX));
  function scrollTo(top) {
    scroller.current.scrollTop = top;
    onscroll();
  }
  function reveal(index) {
    const [top, { scrollTop }] = [index * ROW_PX, scroller.current];
    if (index >= 0 && height) scrollTo(Math.min(top, Math.max(scrollTop, top + 2 * ROW_PX - height)));
  }
  useLayoutEffect(() => reveal(selection.at), [selection.cursor, rows[selection.at]?.key, height > 0]);
  useLayoutEffect(() => scrollTo(0), [sort, view.filter, view.kind, view.depth]);

  function expand(scopes, isOpen) {
    const expanded = new Set(view.expanded);
    for (const { key } of scopes) expanded[isOpen ? "add" : "delete"](key);
    setView({ ...view, expanded });
  }
  // A folded scope never hides which of its nodes are selected.
  useLayoutEffect(() => {
    const partly = rows.filter((row) => row.members && !row.isOpen && selection.tickOf(row) === null);
    if (partly.length) expand(partly, true);
  });

  function change(changes) {
    setView({ ...view, ...changes });
    selection.keepOnly(arrange(nodes, { ...view, ...changes, depth: 0, sort: {} }).matching);
  }
  function edit(some, precision) {
    if (precision) setPrecision(some, precision);
    focus();
  }
  function fold(row, isOpen) {
    if (!isOpen && selection.tickOf(row) === null) selection.keepOnly(matching.filter(outside(row)));
    expand([row], isOpen);
  }

  function click(row, { target, shiftKey, ctrlKey, metaKey }) {
    if (target.closest("select")) return selection.tickOf(row) || selection.goTo(row);
    focus();
    if (shiftKey) selection.goTo(row, true);
    else if (ctrlKey || metaKey || target.closest(".qb-check")) selection.toggle(row);
    else if (target.matches(".qb-twisty")) fold(row, !row.isOpen);
    else {
      selection.goTo(row);
      if (row.members) expand([row], !row.isOpen);
    }
  }

  useTableKeys(scroller, ({ key, shiftKey, ctrlKey, metaKey }) => {
    const [current, letter, page] = [rows[selection.at], key.toLowerCase(), Math.floor(height / ROW_PX) - 2];
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[key];
    if (step && rows.length) {
      const index = Math.min(Math.max(selection.at + step, 0), rows.length - 1);
      selection.goTo(rows[index], shiftKey);
      reveal(index);
      focus();
    } else if (ctrlKey || metaKey) {
      if (letter !== "a") return false;
      selection.selectAll(true);
      focus();
    } else if (key === " " && current) selection.toggle(current);
    else if (/^Arrow/.test(key) && current?.members) fold(current, key === "ArrowRight");
    else if (key === "/") app.root.querySelector(".qb-filter").focus();
    else if (letter in PRECISION_KEYS) edit(selection.listed, PRECISION_KEYS[letter]);
    else return false;
    return true;
  });

  function leaveFilter() {
    focus();
    if (rows.length && !selection.listed.length) selection.goTo(rows[0]);
  }

  const first = Math.max(Math.min(topRow, rows.length) - SPARE_ROWS, 0);
  const inSight = rows.slice(first, first + Math.ceil(height / ROW_PX) + 2 * SPARE_ROWS).map((row, index) =>
    rowView(row, {
      precision: precisionOf(row),
      ticked: selection.tickOf(row),
      focused: first + index === selection.at,
      most,
      onclick: (event) => click(row, event),
      onprecision: (precision) => edit([row], precision),
    }),
  );
  const isAll = matching.length > 0 && selection.listed.length === matching.length;
  const marks = { grouped: view.depth, "has-harm": results?.columns.harm };
  for (const { key, stale } of COLUMNS) marks[`stale-${key}`] = results?.stale.includes(stale);
  return [
    h(Controls, { view, change, leave: leaveFilter }),
    h(
      ".table",
      { ref: scroller, role: "grid", tabIndex: 0, "aria-multiselectable": true, marks, onscroll },
      header(sort, setSort, h(Check, { label: "Select all", value: isAll, onpick: selection.selectAll })),
      h(".tbody", { style: `padding-top:${first * ROW_PX}px;height:${rows.length * ROW_PX}px` }, inSight),
    ),
    h(Footer, {
      total: nodes.length,
      matching: matching.length,
      selection,
      onpick: (precision) => edit(selection.listed, precision),
      unfilter: () => change(UNFILTERED),
    }),
  ];
}
