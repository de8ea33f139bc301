// Choosing a model and its data with no code.

import { button, count, grid, h, menu, region, sizeText } from "./dom.js";
import { form } from "./form.js";
import { sampleCard } from "./samples.js";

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
      ["data", "validation"].includes(slot) && button("Use this folder", "", choose(here), ".primary"),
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
    const element = button(label, code, () => send("scaling", { name }), isUsed ? ".primary" : "");
    return Object.assign(element, { ariaPressed: isUsed && !guessed });
  });
  const advice = needed
    ? "Confirm it, or choose the one that the model takes."
    : "Confirm it or choose another, or leave it to be checked against the labels on opening.";
  return [
    h(".row", h("span.muted", "Pixel scaling"), buttons),
    guessed && h(".worse", `This scaling is a guess, and a wrong one ruins the quantized model. ${advice}`),
  ];
}

export function loaderView(app, progress) {
  const send = (action, values, buffers) => app.send("loader", action, values, buffers);
  let [pieces, onStored] = [0, null];

  async function upload(slot, file) {
    for (let offset = 0; file && offset < file.size; offset += PIECE_BYTES) {
      const piece = await file.slice(offset, offset + PIECE_BYTES).arrayBuffer();
      await new Promise((resolve) => {
        onStored = resolve;
        send("upload", { slot, name: file.name, offset, size: file.size }, [piece]);
      });
    }
  }

  const options = region("", (fields) => form(fields, (name, value) => send("option", { name, value })));
  const scaling = region(".scaling", (data) => scalingChoice(send, data));
  const slots = Object.entries(SLOTS).map(([slot, [label, placeholder, meaning]]) => {
    const onchange = () => send("choose", { slot, path: path.value });
    const path = h("input.input.grow", { ariaLabel: label, placeholder, spellcheck: false, onchange });
    const file = h("input", { type: "file", hidden: true, onchange: () => upload(slot, file.files[0]) });
    const [listing, described] = [region(".browser", (data) => browser(send, data)), region(".described", description)];
    const browse = button("Browse…", "Choose among the files where the kernel runs", () =>
      send("browse", { slot, folder: "." }),
    );
    const pick = button("Upload…", "Copy a file from this computer to qbench-uploads", () => file.click());
    const heading = h(".row", h("h4", label), h("span.muted", meaning));
    const element = h(
      `section.${slot}`,
      heading,
      h(".row", path, browse, pick, file),
      listing,
      slot === "data" && [options, scaling],
      described,
    );
    return { slot, path, listing, described, element };
  });
  const metric = region("label.row", ({ choices, value }) => [
    h("span.muted", "Metric"),
    menu("Metric", choices, value, (picked) => send("metric", { metric: picked }), METRIC_MEANING),
  ]);
  const open = button("Open", "Open the workbench", () => send("open"), ".primary");
  const hint = h("span.muted");
  const demo = button("Use the demo", "A small classifier with 1,000 labelled images", () => send("demo"));
  const element = h(
    ".loader",
    h(".toolbar", h("b.title", "qbench"), h("span.muted.grow", "Choose a model, and samples to quantize it on"), demo),
    h(
      ".page",
      slots.map((parts) => parts.element),
    ),
    h(".toolbar.foot", open, metric, hint, h(".grow"), progress),
  );

  app.watch("loader", (data) => {
    element.hidden = !data;
    if (!data) return;
    if (pieces !== (pieces = data.pieces)) onStored?.();
    for (const { slot, path, listing, described } of slots) {
      if (path.sent !== data.paths[slot]) path.value = path.sent = data.paths[slot];
      listing.show(data.browser?.slot === slot ? data.browser : null);
      described.show(data.described[slot]);
    }
    options.show(data.options.length ? data.options : null);
    scaling.show(data.scaling);
    metric.show(data.paths.data ? data.metrics : null);
    open.disabled = !data.ready;
    hint.textContent = data.scaling?.needed
      ? "Confirm the pixel scaling first."
      : data.ready && !data.paths.data
        ? "Without data, only weights can be quantized, and accuracy is not measured."
        : "";
  });
  return element;
}
