// Choosing a model and its data with no code.

import { button, count, grid, h, Menu, sizeText } from "./dom.js";
import { Field, fieldList, refusalNote, useForm } from "./form.js";
import { useApp, usePanel } from "./kernel.js";
import { sampleCard } from "./samples.js";
import { Progress } from "./status.js";
import { useRef } from "./vendor/hooks.mjs";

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

function scalingChoice(send, { choices, guessed, needed }) {
  const buttons = choices.map(([name, code, isUsed]) => {
    const label = guessed && isUsed ? `Confirm ${name}` : name;
    const look = isUsed ? ".primary" : "";
    return button(label, code, () => send("scaling", { name }), { look, "aria-pressed": isUsed && !guessed });
  });
  const advice = needed
    ? "Confirm it, or choose the one that the model takes."
    : "Confirm it or choose another, or leave it to be checked against the labels on opening.";
  return [
    h(".row", h("span.muted", "Pixel scaling"), buttons),
    guessed && h(".worse", `This scaling is a guess, and a wrong one ruins the quantized model. ${advice}`),
  ];
}

async function upload(app, slot, file) {
  for (let offset = 0; file && offset < file.size; offset += PIECE_BYTES) {
    const buffers = [await file.slice(offset, offset + PIECE_BYTES).arrayBuffer()];
    const refusal = await app.send("loader", "upload", { slot, name: file.name, offset, size: file.size }, { buffers });
    if (refusal) return;
  }
}

function Slot({ slot, data, form, send }) {
  const [app, chooser] = [useApp(), useRef()];
  const [label, placeholder, meaning] = SLOTS[slot];
  const edit = (path) => ["loader", "choose", { slot, path: path ?? "" }];
  const editOption = (name, value) => ["loader", "option", { name, value }];
  const onchange = ({ target }) => upload(app, slot, target.files[0]);
  return h(
    `section.${slot}`,
    h(".row", h("h4", label), h("span.muted", meaning)),
    h(
      ".row",
      h(Field, { label, value: data.paths[slot], edit, form, placeholder, look: ".grow" }),
      button("Browse…", "Choose among the files where the kernel runs", () => send("browse", { slot, folder: "." })),
      button("Upload…", "Copy a file from this computer to qbench-uploads", () => chooser.current.click()),
      h("input", { ref: chooser, type: "file", hidden: true, onchange }),
    ),
    data.browser?.slot === slot && h(".browser", browser(send, data.browser)),
    slot === "data" && data.options.length > 0 && fieldList(data.options, editOption, { form }),
    slot === "data" && data.scaling && h(".scaling", scalingChoice(send, data.scaling)),
    data.described[slot] && h(".described", description(data.described[slot])),
  );
}

function hint({ scaling, ready, paths }) {
  if (scaling?.needed) return "Confirm the pixel scaling first.";
  return ready && !paths.data && "Without data, only weights can be quantized, and accuracy is not measured.";
}

export function Loader() {
  const [app, data, form] = [useApp(), usePanel("loader"), useForm()];
  if (!data) return null;
  const send = (action, values) => app.send("loader", action, values);
  const demo = button("Use the demo", "A small classifier with 1,000 labelled images", () => send("demo"));
  const open = () => form.submit("loader", "open");
  const onpick = (metric) => send("metric", { metric });
  const slots = Object.keys(SLOTS).map((slot) => h(Slot, { slot, data, form, send }));
  return h(
    ".loader",
    h(".toolbar", h("b.title", "qbench"), h("span.muted.grow", "Choose a model, and samples to quantize it on"), demo),
    h(".page", slots),
    h(
      ".toolbar.foot",
      button("Open", "Open the workbench", open, { look: ".primary", disabled: !data.ready }),
      data.paths.data &&
        h(
          "label.row",
          h("span.muted", "Metric"),
          h(Menu, { label: "Metric", title: METRIC_MEANING, ...data.metrics, onpick }),
        ),
      h("span.muted.grow", hint(data)),
      h(Progress),
      refusalNote(form.refusal),
    ),
  );
}
