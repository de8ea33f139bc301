// Which rows the node table shows: filtered, sorted, and grouped by name scope.

import { count } from "./dom.js";

export const KINDS = {
  "All nodes": () => true,
  Layers: (node) => node.isLayer,
  Quantized: (node) => node.precision !== "float",
  "In float": (node) => node.precision === "float",
  Edited: (node) => node.isEdited,
};

export const nodeKey = (name) => `node ${name}`;

/** Return the names of the nodes that some rows stand for. */
export const namesOf = (rows) => [...new Set(rows.flatMap((row) => row.members ?? [row]).map((node) => node.name))];

/** Each word must be in the name, operator, precision, kernel or reason. A * stands for anything. */
function matcher(filter) {
  const words = filter
    .toLowerCase()
    .split(/\s+/)
    .map((word) => word.split("*"));
  function holds(text, parts) {
    let from = 0;
    return parts.every((part) => {
      const at = text.indexOf(part, from);
      from = at + part.length;
      return at >= 0;
    });
  }
  return ({ name, op, precision, kernel, reason }) => {
    const texts = [name, op, precision, kernel, reason].map((text) => text.toLowerCase());
    return words.every((parts) => texts.some((text) => holds(text, parts)));
  };
}

/** What was not measured goes last, in either direction. */
function sorted(rows, { key, direction }) {
  if (!key) return rows;
  const order = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b || 0);
  const rank = (row) => row.ranks?.[key] ?? row[key];
  return rows.toSorted((a, b) => Number.isNaN(rank(a)) - Number.isNaN(rank(b)) || direction * order(rank(a), rank(b)));
}

function scopeOf(name, depth) {
  const separator = name.includes("/") ? "/" : ".";
  const parts = name.split(separator).slice(0, -1);
  return parts.slice(0, depth + (parts[0] === "")).join(separator) || "(top level)";
}

function group(name, members, expanded) {
  const known = (key) => members.map((node) => node[key]).filter((value) => !Number.isNaN(value));
  const total = (key, combine) => (known(key).length ? known(key).reduce(combine) : NaN);
  const sum = (a, b) => a + b;
  const precisions = new Set(members.map((node) => node.precision));
  return {
    key: `scope ${name}`,
    name,
    members,
    isOpen: expanded.has(`scope ${name}`),
    op: "",
    kernel: count(members.length, "node"),
    reason: "",
    precision: precisions.size > 1 ? "mixed" : members[0].precision,
    menu: [...new Set(members.flatMap((node) => node.menu))],
    sqnr: total("sqnr", (a, b) => Math.min(a, b)),
    ...Object.fromEntries(["harm", "ms", "bytes"].map((key) => [key, total(key, sum)])),
  };
}

/** Join the columns of the panels "outline" and "nodes" into one object for each node. */
export function nodesFrom(outline, results) {
  if (!outline || !results) return [];
  const { precision, kernel, reason, sqnr, harm, harmRank, harmCaveat, ms, bytes, isLayer, isEdited } = results.columns;
  return outline.name.map((name, i) => ({
    key: nodeKey(name),
    name,
    op: outline.op[i],
    menu: outline.menus[outline.menu[i]] ?? [],
    precision: precision[i],
    kernel: kernel[i],
    reason: reason[i],
    sqnr: +sqnr[i],
    harm: +harm?.[i],
    ranks: { harm: +harmRank?.[i] },
    caveats: { harm: harmCaveat?.[i] },
    ms: +ms?.[i],
    bytes: bytes[i],
    isLayer: isLayer[i],
    isEdited: isEdited[i],
  }));
}

/** Return the nodes that match, and the rows to show for them. */
export function arrange(nodes, { filter, kind, sort, depth, expanded }) {
  const matching = nodes.filter(KINDS[kind]).filter(filter.trim() ? matcher(filter) : Boolean);
  if (!depth) return { matching, rows: sorted(matching, sort) };
  const scopes = Map.groupBy(matching, (node) => scopeOf(node.name, depth));
  const groups = sorted(
    [...scopes].map(([name, members]) => group(name, members, expanded)),
    sort,
  );
  return {
    matching,
    rows: groups.flatMap((row) => [row, ...(row.isOpen ? sorted(row.members, sort) : [])]),
  };
}
