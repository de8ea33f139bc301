// The notebook's side of the graph: a legend, and a frame in which frame.js runs Netron.

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Netron measures text to lay the graph out, and in a hidden tab all text measures zero.
function visible(element) {
  return new Promise((resolve) => {
    const observer = new ResizeObserver(() => {
      if (element.clientWidth > 0) resolve(observer.disconnect());
    });
    observer.observe(element);
  });
}

async function fetchFiles(model) {
  const [packed, onnx] = await new Promise((resolve) => {
    model.on("msg:custom", function receive(_, buffers) {
      model.off("msg:custom", receive);
      resolve(buffers);
    });
    model.send("files");
  });
  const json = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return { ...(await new Response(json).json()), onnx };
}

// Relative imports do not resolve from blob URLs, so they go through an import map, which workers lack.
function link({ page, modules }) {
  const urlOf = (source) => URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  const imports = {};
  for (const [name, source] of Object.entries(modules)) {
    imports[`netron/${name}`] = urlOf(source.replace(/(from |import\()(['"])\.\//g, "$1$2netron/"));
  }
  const workerUrl = urlOf(modules["worker.js"].replaceAll("./dagre.js", imports["netron/dagre.js"]));
  const scripts = `<script type="importmap">${JSON.stringify({ imports })}</script>
    <script>window.loadNetron = () => import("netron/frame.js")</script>`;
  const html = page.replace("</head>", `${scripts}</head>`);
  return { html, workerUrl, urls: [workerUrl, ...Object.values(imports)] };
}

// Keys do not leave a frame by themselves, so undoing and saving would be dead after a click in the graph.
function passKeys(frame) {
  function pass(event) {
    const isShortcut = (event.ctrlKey || event.metaKey) && /^[syz]$/i.test(event.key);
    if (!isShortcut || event.target.matches("input")) return;
    event.stopPropagation();
    if (!frame.dispatchEvent(new KeyboardEvent("keydown", event))) event.preventDefault();
  }
  frame.contentWindow.addEventListener("keydown", pass, { capture: true });
}

function isDark() {
  const { dataset, classList } = document.body;
  return dataset.jpThemeLight === "false" || ["vscode-dark", "dark"].some((name) => classList.contains(name));
}

function drawLegend(legend, colouring) {
  legend.replaceChildren();
  if (colouring) {
    add(legend, "b", { textContent: colouring.title, title: colouring.meaning });
    for (const { label, fill, nodes } of colouring.swatches) {
      const title = `Nodes: ${Object.keys(nodes).length}`;
      add(legend, "span", { className: "qb-graph-swatch", textContent: label, title }).style.setProperty(
        "--fill",
        fill,
      );
    }
  }
  add(legend, "span", { className: "qb-graph-hint", textContent: "Click a node twice for its attributes" });
}

function render({ model, el }) {
  const root = add(el, "div", { className: "qb-graph" });
  const legend = add(root, "div", { className: "qb-graph-legend" });
  const stage = add(root, "div", { className: "qb-graph-stage" });
  const status = add(stage, "div", { className: "qb-graph-status", textContent: "Drawing the graph…" });
  let graph = null;
  let urls = [];

  function tell(name, value) {
    model.set(name, value);
    model.save_changes();
  }

  function fail(error) {
    status.textContent = `The graph cannot be drawn: ${error.message}`;
    tell("failure", String(error.message));
  }

  function paint() {
    drawLegend(legend, model.get("_colouring"));
    graph?.paint(model.get("_colouring"));
  }

  const select = () => graph?.select(model.get("selected"));
  const followTheme = () => graph?.setDark(isDark());

  async function open(frame, files, workerUrl) {
    graph = null;
    status.hidden = false;
    passKeys(frame);
    await visible(stage);
    const netron = await frame.contentWindow.loadNetron();
    graph = await netron.open(
      files,
      workerUrl,
      () => visible(stage),
      (name) => tell("selected", name),
    );
    followTheme();
    paint();
    await select();
    status.hidden = true;
  }

  async function start() {
    await visible(stage);
    const files = await fetchFiles(model);
    const linked = link(files);
    urls = linked.urls;
    // A frame reloads whenever the notebook moves it, so this runs more than once.
    const onload = ({ target }) => open(target, files, linked.workerUrl).catch(fail);
    add(stage, "iframe", { title: "The model's graph", srcdoc: linked.html, onload });
  }

  const themeObserver = new MutationObserver(followTheme);
  themeObserver.observe(document.body, { attributeFilter: ["data-jp-theme-light", "class"] });
  model.on("change:selected", select);
  model.on("change:_colouring", paint);
  paint();
  start().catch(fail);

  return () => {
    themeObserver.disconnect();
    for (const url of urls) URL.revokeObjectURL(url);
  };
}

export default { render };
