// The node table's selection. The table edits only selected nodes that it lists, and each gesture drops the others.

import { useApp, useOptimistic, usePanel } from "./kernel.js";
import { namesOf, nodeKey } from "./rows.js";
import { useMemo, useState } from "./vendor/hooks.mjs";

const NOTHING = { nodes: [], node: "" };

/** Return the rows from one index to another. An open scope on the way stands for none of its nodes. */
function rowsBetween(rows, from, to) {
  const ends = [rows[from], rows[to]];
  const isMeant = (row) => !row.isOpen || (ends.includes(row) && !ends.some((end) => row.members.includes(end)));
  return rows.slice(Math.min(from, to), Math.max(from, to) + 1).filter(isMeant);
}

/** `matching` are the nodes that pass the filter, and `rows` are the rows that list them. */
export function useSelection({ matching, rows }) {
  const app = useApp();
  const [{ nodes, node }, propose] = useOptimistic(usePanel("selection") ?? NOTHING);
  const names = useMemo(() => new Set(nodes), [nodes]);
  const listed = useMemo(() => matching.filter(({ name }) => names.has(name)), [matching, names]);

  // The cursor and the anchor of a range are rows' keys. They follow a selection that was made elsewhere.
  const [place, setPlace] = useState({});
  const { cursor, anchor } = place.node === node ? place : { cursor: nodeKey(node), anchor: nodeKey(node) };
  const indexOf = (key) =>
    rows.findIndex((row) => row.key === key || (!row.isOpen && row.members?.some((member) => member.key === key)));

  function select(chosen, row, from = row?.key) {
    const candidates = row ? namesOf([row]) : [node];
    const next = { nodes: chosen, node: candidates.find((name) => chosen.includes(name)) ?? chosen[0] ?? node };
    setPlace({ node: next.node, cursor: row?.key ?? nodeKey(next.node), anchor: from ?? nodeKey(next.node) });
    propose(next, app.send("selection", "nodes", next));
  }

  /** Return whether all of a row's nodes are selected, or null if only some are. */
  function tickOf(row) {
    const ticks = (row.members ?? [row]).map(({ name }) => names.has(name));
    return ticks.every(Boolean) || (ticks.includes(true) ? null : false);
  }

  return {
    listed,
    unlisted: names.size - listed.length,
    cursor,
    at: indexOf(cursor),
    tickOf,
    selectAll: (isOn) => select(isOn ? namesOf(matching) : []),
    keepOnly(passing) {
      const kept = namesOf(passing).filter((name) => names.has(name));
      if (kept.length < names.size) select(kept);
    },
    goTo(row, extend = false) {
      const from = extend ? indexOf(anchor) : -1;
      if (from < 0) select(namesOf([row]), row);
      else select(namesOf(rowsBetween(rows, from, rows.indexOf(row))), row, anchor);
    },
    toggle(row) {
      const [own, wasOn] = [new Set(namesOf([row])), tickOf(row)];
      const chosen = namesOf(matching).filter((name) => (own.has(name) ? !wasOn : names.has(name)));
      select(chosen, row);
    },
  };
}
