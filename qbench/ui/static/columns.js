// The node table's columns, and one row of it.

import { h, Menu, short, sizeText, tail } from "./dom.js";
import { useMemo, useRef } from "./vendor/hooks.mjs";

const CLEAN_DB = 50; // an error bar starts here, and is full at 0 dB

// `first` is the direction of the first sort, which puts the worst on top. `bar` gives a share of the cell.
// `stale` names the result that greys the column while it is an older recipe's.
export const COLUMNS = [
  {
    key: "name",
    label: "node",
    first: 1,
    meaning: "The node's name in the float model. A dot marks one that you edited.",
  },
  { key: "op", label: "op", first: 1, meaning: "The ONNX operator." },
  {
    key: "precision",
    first: 1,
    meaning:
      "w8a8: 8-bit weights and activations. dynamic: activations are ranged on each call. w8, w4: weights only. " +
      "w8a16, w4a8: for NPUs. auto hands the node back to the plain recipe.",
  },
  { key: "kernel", first: 1, meaning: "What ONNX Runtime really runs for it. (in X): it is fused into X." },
  {
    key: "sqnr",
    label: "SQNR",
    first: 1,
    stale: "errors",
    meaning:
      "Signal to quantization noise at its output, in dB, with all the error gathered so far. A long bar is a large error.",
    text: (value) => (value > 100 ? "exact" : value.toFixed(1)),
    bar: (value) => 1 - value / CLEAN_DB,
  },
  {
    key: "harm",
    first: -1,
    meaning:
      "Sensitivity: the damage to the output when this node alone is quantized. " +
      "It is as of the last Sensitivity run. " +
      "avoided: the node is in float. ≈: the run has not finished. Struck out: the node's precision has changed since.",
    text: (value) => (value && value < 1e-3 ? value.toExponential(0) : short(value, 2)),
    bar: (value, most) => Math.sqrt(value / most),
  },
  {
    key: "ms",
    first: -1,
    stale: "times",
    meaning: "The time of its kernel in one run, in milliseconds, measured by ONNX Runtime's profiler.",
    text: (value) => (value ? value.toFixed(value < 1 ? 3 : 1) : ""),
    bar: (value, most) => value / most,
  },
  {
    key: "bytes",
    first: -1,
    meaning: "The size of its weights in the exported file.",
    text: (value) => (value ? sizeText(value) : ""),
    bar: (value, most) => value / most,
  },
  { key: "reason", label: "why float", first: -1, meaning: "Why the node does not run on integers." },
];

/** Exporters end names with the operator. Where a name does not fit, that part goes first. */
function nameView({ name, op }) {
  const cut = name.lastIndexOf("/");
  if (cut < 1 || name.slice(cut + 1) !== op) return tail(name);
  return [tail(name.slice(0, cut), name), h("span.suffix", { title: name }, name.slice(cut))];
}

function precisionMenu({ menu, reason }, precision, onpick) {
  const choices = [...new Set([...menu, precision, ...(menu.length > 1 ? ["auto"] : [])])];
  const look = { look: "", tabIndex: -1, disabled: choices.length < 2, title: reason, "data-precision": precision };
  return h(Menu, { label: "precision", choices, value: precision, onpick, ...look });
}

function cell({ key, text, bar }, row, most, menu) {
  const show = (properties, content) => h(`.cell.${key}`, { role: "gridcell", ...properties }, content);
  if (key === "name") return show({}, [row.members && h("span.twisty"), nameView(row)]);
  if (key === "precision") return show({}, menu);
  if (!bar) return show({ title: row[key] }, row[key]);
  const share = Math.min(Math.max(bar(row[key], most[key]) || 0, 0), 1);
  const [kind, title] = row.caveats?.[key] ?? [];
  const figure = Number.isNaN(row[key]) ? "" : `${kind === "rough" ? "≈" : ""}${text(row[key])}`;
  return show({ style: `--bar:${share * 100}%`, title, "data-caveat": kind }, kind === "avoided" ? kind : figure);
}

/** A row's cells are most of the table's drawing, so they are left alone while only the selection or the scroll changes. */
function Cells({ row, precision, most, onprecision }) {
  const handler = useRef();
  handler.current = onprecision;
  return useMemo(() => {
    const menu = precisionMenu(row, precision, (picked) => handler.current(picked));
    return COLUMNS.map((column) => cell(column, row, most, menu));
  }, [row, precision, most]);
}

/** `ticked` is null for a scope that is partly selected. `most` holds the largest value of each column with bars. */
export function rowView(row, { precision, ticked, focused, most, onclick, onprecision }) {
  const tick = { checked: ticked === true, indeterminate: ticked === null };
  return h(
    ".tr",
    {
      key: row.key,
      role: "row",
      "data-name": row.name,
      "aria-selected": ticked === true,
      "aria-expanded": row.isOpen,
      marks: { focused, edited: row.isEdited },
      onclick,
    },
    h(".cell.check", h("input", { type: "checkbox", tabIndex: -1, "aria-label": "Select", ...tick })),
    h(Cells, { row, precision, most, onprecision }),
  );
}
