// Runs inside the frame. It leans on Netron's internals, which is why Netron's version is bounded.

import { BinaryStream } from "./base.js";
import { Host } from "./browser.js";
import { View } from "./view.js";

const ID_PREFIX = "node-name-";

class OfflineHost extends Host {
  constructor(assets, workerUrl) {
    super();
    Object.assign(this, { assets, workerUrl });
    this._environment.menu = false;
  }

  // The stock methods hold the age lock, consent, telemetry, and options kept in Jupyter's localStorage.
  async view(view) {
    this._view = view;
  }
  async start() {}
  event() {}
  openURL() {}
  get() {}
  set() {}
  delete() {}
  message() {
    return new Promise(() => {});
  } // an answer would cancel a slow layout
  exception(error) {
    console.warn(error);
  }
  require(id) {
    return import(`netron/${id.slice(2)}.js`);
  }
  worker() {
    return new Worker(this.workerUrl, { type: "module" });
  }
  async fetch(name) {
    throw new Error(`${name} is not sent to the browser.`);
  }
  async asset(name) {
    return this.assets[name] ?? this.fetch(name);
  }
}

const selectorOf = (name) => `#${CSS.escape(ID_PREFIX + name)}`;

function nameAt(element) {
  return element.closest(`.graph-node[id^="${ID_PREFIX}"]`)?.id.slice(ID_PREFIX.length);
}

// The If and Loop bodies around a node, outermost first, or undefined if the graph has no such node.
function bodiesAround(graph, name) {
  for (const node of graph.nodes) {
    if (node.name === name) return [];
    for (const { type, value } of [...(node.attributes ?? []), ...(node.blocks ?? [])]) {
      const inner = type === "graph" && bodiesAround(value, name);
      if (inner) return [value, ...inner];
    }
  }
}

// Colours and the selection are style rules, since Netron rebuilds its elements whenever a body is unfolded.
class DrawnGraph {
  constructor(view, onSelect) {
    this.view = view;
    this.figures = new Map();
    this.unfolding = Promise.resolve();
    this.fills = document.head.appendChild(document.createElement("style"));
    this.outline = document.head.appendChild(document.createElement("style"));
    const rules = [...document.styleSheets].flatMap((sheet) => [...sheet.cssRules]);
    this.darkRules = rules.filter((rule) => rule.media?.mediaText.includes("dark"));
    this.watchClicks(onSelect);
    document.addEventListener("pointerover", ({ target }) => this.showFigure(target));
    addEventListener("resize", () => this.reveal()); // a hidden tab cannot scroll, so it catches up when shown
  }

  // Netron's sidebar covers half of the graph, so it waits for a click on the node that is already selected.
  watchClicks(onSelect) {
    let isNewSelection = false;
    const onClick = ({ target }) => {
      const name = nameAt(target);
      isNewSelection = name !== undefined && name !== this.selected;
      if (isNewSelection) onSelect(name);
    };
    document.addEventListener("click", onClick, { capture: true });
    for (const method of ["showNodeProperties", "showTensorProperties"]) {
      const show = this.view[method].bind(this.view);
      this.view[method] = (...parts) => isNewSelection || show(...parts);
    }
  }

  showFigure(element) {
    const name = nameAt(element);
    const title = name && document.querySelector(`${selectorOf(name)} > .node-item-type title`);
    if (title) title.textContent = [name, this.figures.get(name)].filter(Boolean).join("\n");
  }

  setDark(isDark) {
    for (const rule of this.darkRules) rule.media.mediaText = isDark ? "all" : "not all";
  }

  paint(colouring) {
    const swatches = colouring?.swatches ?? [];
    document.documentElement.classList.toggle("coloured", Boolean(colouring));
    this.figures = new Map(swatches.flatMap(({ nodes }) => Object.entries(nodes)));
    const rules = swatches.flatMap(({ fill, ink, nodes }) =>
      Object.keys(nodes).map((name) => `${selectorOf(name)} { --fill: ${fill}; --ink: ${ink}; }`),
    );
    this.fills.textContent = rules.join("\n");
  }

  async select(name) {
    const { view } = this;
    this.selected = name;
    this.outline.textContent = `${selectorOf(name)} { filter: drop-shadow(0 0 5px var(--glow)); }
      ${selectorOf(name)} > .node-border { stroke: var(--accent); stroke-width: 3px; }`;
    view._sidebar.close();
    view.target?.select(null);
    // One at a time, since a second layout would abort the first.
    this.unfolding = this.unfolding.then(() => this.unfold()).catch(console.warn);
    await this.unfolding;
    this.reveal();
  }

  async unfold() {
    const { activeTarget, target } = this.view;
    const folded = target && bodiesAround(activeTarget, this.selected)?.filter((body) => !target.blocks.has(body));
    if (folded?.length) {
      for (const body of folded) target.blocks.add(body);
      await this.view.refresh();
    }
  }

  reveal() {
    const element = document.querySelector(selectorOf(this.selected));
    if (element) this.view.target?.scrollTo([element], "instant");
  }
}

export async function open({ assets, onnx }, workerUrl, whenVisible, onSelect) {
  const host = new OfflineHost(assets, workerUrl);
  const view = new View(host);
  const service = view._modelFactoryService;
  service._factories = service._factories.filter(({ module }) => module === "./onnx"); // TFLite claims .onnx too
  document.getElementById("target").focus = () => {}; // it would take the keyboard from the notebook

  // The user may have gone to another tab since the model began to load, or before selecting in a body.
  for (const method of ["render", "refresh"]) {
    const draw = view[method].bind(view);
    view[method] = (...parts) => whenVisible().then(() => draw(...parts));
  }
  await view.start();
  await view.open({
    identifier: "model.onnx",
    stream: new BinaryStream(new Uint8Array(onnx.buffer, onnx.byteOffset, onnx.byteLength)),
    require: (id) => host.require(id),
    asset: (name) => host.asset(name),
    fetch: (name) => host.fetch(name),
    error: (error) => host.exception(error),
  });
  return new DrawnGraph(view, onSelect);
}
