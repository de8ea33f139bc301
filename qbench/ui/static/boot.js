// anywidget loads one module from a blob URL, where relative imports do not resolve. This links the others.

const IMPORT = /from ?"(?:\.\/([\w./]+)|preact)"/g;

function link(name, sources, urls) {
  const resolve = (_, imported = "vendor/preact.mjs") => `from "${link(imported, sources, urls)}"`;
  urls[name] ??= URL.createObjectURL(new Blob([sources[name].replace(IMPORT, resolve)], { type: "text/javascript" }));
  return urls[name];
}

export default {
  async render(context) {
    const urls = {};
    const app = await import(link("app.js", context.model.get("modules"), urls));
    Object.values(urls).forEach(URL.revokeObjectURL);
    return app.mount(context);
  },
};
