// The node table's columns, and one row of it.

import { fill, h, mark, short, sizeText, tail } from "./dom.js";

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
      "Sensitivity: the damage to the output when this node alone is quantized. It is as of the last Sensitivity run.",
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
  return [tail(name.slice(0, cut)), h("span.suffix", name.slice(cut))].map((part) =>
    Object.assign(part, { title: name }),
  );
}

/** A row is updated in place, so that new results never close a menu that is open in it. */
export function rowView(onprecision) {
  const cells = Object.fromEntries(COLUMNS.map(({ key }) => [key, h(`.cell.${key}`, { role: "gridcell" })]));
  const check = h("input", { type: "checkbox", tabIndex: -1, ariaLabel: "Select" });
  const select = h("select", {
    tabIndex: -1,
    ariaLabel: "precision",
    onchange: () => onprecision(element.row, select.value),
  });
  const element = h(".tr", { role: "row" }, h(".cell.check", check), Object.values(cells));
  let choices;
  fill(cells.precision, select);

  element.show = (row, { selected, focused, most, expanded, pending }) => {
    if (!element.row) fill(cells.name, nameView(row));
    [element.row, element.dataset.name] = [row, row.name];
    const precision = pending.get(row.name) ?? row.precision;
    const wanted = [...new Set([...row.menu, precision, ...(row.menu.length > 1 ? ["auto"] : [])])];
    if (choices !== (choices = String(wanted))) {
      fill(
        select,
        wanted.map((name) => h("option", { hidden: name === "mixed" }, name)),
      );
    }
    if (select.value !== precision) select.value = precision;
    Object.assign(select, { disabled: wanted.length < 2, title: row.reason });
    select.dataset.precision = precision;
    const picked = (row.members ?? [row]).map((node) => selected.has(node.name));
    check.checked = element.ariaSelected = picked.every(Boolean);
    check.indeterminate = !check.checked && picked.includes(true);
    element.ariaExpanded = row.members ? expanded.has(row.key) : null;
    mark(element, "focused", row.key === focused);
    mark(element, "edited", row.isEdited);
    for (const key of ["op", "kernel", "reason"]) cells[key].title = cells[key].textContent = row[key];
    for (const { key, text, bar } of COLUMNS.filter((column) => column.bar)) {
      const isKnown = !Number.isNaN(row[key]);
      cells[key].textContent = isKnown ? text(row[key]) : "";
      cells[key].style.setProperty("--bar", `${Math.min(Math.max(bar(row[key], most[key]) || 0, 0), 1) * 100}%`);
    }
  };
  return element;
}
