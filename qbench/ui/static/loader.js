// Choosing a model and its data with no code.

import { button, count, grid, h, Menu, sizeText } from "./dom.js";
import { Field, fieldList, refusalNote, useForm } from "./form.js";
import { useApp, usePanel } from "./kernel.js";
import { sampleCard } from "./samples.js";
import { Progress } from "./status.js";
import { useLayoutEffect, useRef, useState } from "./vendor/hooks.mjs";

const PIECE_BYTES = 4 << 20; // Jupyter refuses messages past 10 MB
const SLOTS = {
  model: ["Model", "model.onnx, or hf://org/repo/onnx/model.onnx", "A float ONNX model."],
  data: [
    "Data",
    "A folder of images, .npy, .npz, or text (.txt, .csv, .json, .xlsx, .parquet)",
    "Real inputs. Some calibrate, and the others are scored.",
  ],
  validation: [
    "Validation (optional)",
    "Other samples of the same kind",
    "If given, all of the data calibrates, and these are scored.",
  ],
  quantized: [
    "Quantized file (optional)",
    "model-int8.onnx",
    "Any tool's quantized file of the model, to inspect read-only.",
  ],
};
const METRIC_MEANING =
  "How accuracy is scored. auto: the metric given to Workbench(), or else the one that fits the outputs and labels.";

function browser(send, { slot, folder, here, parent, folders, files, others }) {
  const entry = (name, detail, onclick) =>
    h("button.entry", { onclick }, h("span.grow", name), h("span.muted", detail));
  const enter = (path) => () => send("browse", { slot, folder: path });
  const choose = (path) => () => send("choose", { slot, path });
  return [
    h(
      ".row",
      h("b.grow", { title: folder }, folder),
      ["data", "validation"].includes(slot) && button("Use this folder", "", choose(here), { look: ".primary" }),
      button("Close", "", enter(null)),
    ),
    h(
      ".entries",
      entry("../", "up", enter(parent)),
      folders.map(([name, path]) => entry(`${name}/`, "", enter(path))),
      files.map(([name, path, size]) => entry(name, sizeText(size), choose(path))),
      others > 0 && h(".muted", `and ${count(others, "other file")}`),
    ),
  ];
}

function description({ text, ports, notes = [], assumed, cards }) {
  return [
    h("b", text),
    ports && grid(null, ports),
    notes.map((note) => h(".muted", note)),
    assumed && h(".worse", "Check the assumed size against how the model was trained."),
    cards && h(".cards", cards.map(sampleCard)),
  ];
}

function scalingChoice(choose, { choices, guessed }, isNeeded, error) {
  const buttons = choices.map(([name, code, isUsed]) => {
    const label = guessed && isUsed ? `Confirm ${name}` : name;
    const look = isUsed ? ".primary" : "";
    return button(label, code, () => choose(name), { look, "aria-pressed": isUsed && !guessed });
  });
  const advice = isNeeded
    ? "Confirm it, or choose the one that the model takes."
    : "Confirm it or choose another, or leave it to be checked against the labels on opening.";
  return h(
    ".scaling",
    h(".row", h("span.muted", "Pixel scaling"), buttons),
    guessed && h(".worse", `This scaling is a guess, and a wrong one ruins the quantized model. ${advice}`),
    refusalNote(error),
  );
}

/** Send a file in pieces. Return the text of its refusal, or "". */
async function upload(app, slot, file) {
  for (let offset = 0; offset === 0 || offset < file.size; offset += PIECE_BYTES) {
    const [piece, values] = [file.slice(offset, offset + PIECE_BYTES), { slot, name: file.name, size: file.size }];
    const buffers = [await piece.arrayBuffer()];
    const refusal = await app.send("loader", "upload", { ...values, offset }, { buffers, inPlace: true });
    if (refusal) return refusal;
  }
  return "";
}

function Slot({ slot, data, form }) {
  const [app, chooser, [problem, setProblem]] = [useApp(), useRef(), useState("")];
  const { path, error, kind, options, hasScaling, scalingError, described, isRead } = data.slots[slot];
  const [label, placeholder, meaning] = SLOTS[slot];
  const send = (action, values) => app.send("loader", action, values, { inPlace: true }).then(setProblem);
  const editOption = (name, text) => ["loader", "option", { slot, kind, name, text }];
  function edit(entered) {
    setProblem("");
    return ["loader", "choose", { slot, path: entered ?? "" }];
  }
  function onchange({ target }) {
    const [file] = target.files;
    target.value = ""; // or choosing the same file again would be no change
    if (file) upload(app, slot, file).then(setProblem, (failure) => setProblem(`Cannot read ${file.name}: ${failure}`));
  }
  const field = { label, value: path, error: problem || error, edit, form, placeholder, resends: true, look: ".grow" };
  const scale = (name) => send("scaling", { slot, name });
  return h(
    `section.${slot}`,
    h(".row", h("h4", label), h("span.muted", meaning)),
    h(
      ".row",
      h(Field, field),
      button("Browse…", "Choose among the files where the kernel runs", () => send("browse", { slot, folder: "." })),
      button("Upload…", "Copy a file from this computer to qbench-uploads", () => chooser.current.click()),
      h("input", { ref: chooser, type: "file", hidden: true, onchange }),
    ),
    data.browser?.slot === slot && h(".browser", browser(send, data.browser)),
    options.length > 0 && fieldList(options, editOption, { form, resends: true, subject: kind }),
    hasScaling && described?.scaling && scalingChoice(scale, described.scaling, data.needsScaling, scalingError),
    described && h(".described", { marks: { stale: !isRead } }, description(described)),
  );
}

function hint({ faults, needsScaling, slots }) {
  const places = faults.map(([slot, option]) => `${slot}${option && `'s ${option.replaceAll("_", " ")}`}`);
  if (places.length) return h("span.worse", `Check the ${places.join(", and the ")}. Open tries again.`);
  if (needsScaling) return "Confirm the pixel scaling first.";
  const hasNoData = slots.model.isRead && !slots.data.path;
  return hasNoData && "Without data, only weights can be quantized, and accuracy is not measured.";
}

/** Scroll the latest fault into view when it arises, and again whenever it keeps the workbench from opening. */
function useRevealed(data) {
  const { root } = useApp();
  const [slot, option] = data?.faults.at(-1) ?? [];
  const [place, occasion] = [slot ? `section.qb-${slot}` : ".qb-foot", `${option} ${data?.attempts}`];
  useLayoutEffect(() => {
    if (occasion) root.querySelector(`${place} .qb-refusal`)?.scrollIntoView({ block: "nearest" });
  }, [root, place, occasion]);
}

export function Loader() {
  const [app, data, form] = [useApp(), usePanel("loader"), useForm()];
  useRevealed(data);
  if (!data) return null;
  function chooseDemo() {
    form.revert();
    app.send("loader", "demo");
  }
  const demo = button("Use the demo", "A small classifier with 1,000 labelled images", chooseDemo);
  const open = () => form.submit("loader", "open");
  const onpick = (metric) => app.send("loader", "metric", { metric });
  const slots = Object.keys(SLOTS).map((slot) => h(Slot, { slot, data, form }));
  return h(
    ".loader",
    h(".toolbar", h("b.title", "qbench"), h("span.muted.grow", "Choose a model, and samples to quantize it on"), demo),
    h(".page", slots),
    h(
      ".toolbar.foot",
      button("Open", "Open the workbench, as soon as all is read", open, { look: ".primary" }),
      data.slots.data.path &&
        h(
          "label.row",
          h("span.muted", "Metric"),
          h(Menu, { label: "Metric", title: METRIC_MEANING, ...data.metrics, onpick }),
        ),
      h("span.muted.grow", hint(data)),
      h(Progress),
      refusalNote(form.refusal || data.error),
    ),
  );
}
