// Keeping the keyboard in the workbench that the user is working in, and its keys away from the notebook.

const OPT_OUT = "data-lm-suppress-shortcuts";

const isChord = (event, letter) =>
  (event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase() === letter;

/** Return whether an element has the focus. In marimo's shadow tree, the document would name only the tree's host. */
export const hasFocus = (element) => element === element.getRootNode().activeElement;

/** Return -1 for a key that undoes, 1 for one that redoes, and 0 for any other. */
export function historyStep(event) {
  if (isChord(event, "z")) return event.shiftKey ? 1 : -1;
  return isChord(event, "y") ? 1 : 0;
}

/** Handle the keys that work everywhere in the workbench, until the signal aborts. */
export function takeKeys(app, signal) {
  const { root } = app;
  // Notebook 7 runs its shortcuts while a key is still on its way down, unless the focused element itself opts out.
  let optedOut = null;
  function optOut(event) {
    optedOut?.removeAttribute(OPT_OUT); // which would also cover whatever is inside it
    optedOut = root.contains(event.target) && !isChord(event, "s") ? event.target : null;
    optedOut?.setAttribute(OPT_OUT, "");
  }
  window.addEventListener("keydown", optOut, { capture: true, signal });
  root.addEventListener("keydown", (event) => {
    // To the notebook, X cuts the cell and an arrow leaves it. Of its shortcuts, only saving applies here.
    if (!isChord(event, "s")) event.stopPropagation();
    if (event.key === "Escape" && root.popover) toggleSize(root);
    if (!historyStep(event)) return;
    event.preventDefault(); // the browser has one history for all inputs, so it would edit another field
    if (app.facts) app.send("toolbar", "move", { steps: historyStep(event) });
  });
  root.addEventListener("mousedown", (event) => event.shiftKey && event.stopPropagation()); // or it would select cells
}

/** Fill the window, or stop doing so. The top layer needs no move of the element, which would reload the graph. */
export function toggleSize(root) {
  root.popover = root.popover ? null : "manual";
  if (root.popover) root.showPopover();
}

/** Give the focus to `root` whenever the element inside it that has the focus is removed, hidden or disabled. */
export function keepFocus(root) {
  let holder = null;
  const isGone = (element) => !root.contains(element) || element.disabled || element.closest("[hidden]");
  function rescue() {
    if (!holder) return;
    if (!isGone(holder)) holder = hasFocus(holder) ? holder : null;
    else if (hasFocus(holder) || hasFocus(document.body)) root.focus({ preventScroll: true });
    else holder = null;
  }
  root.addEventListener("focusin", ({ target }) => {
    holder = target;
  });
  root.addEventListener("focusout", () => queueMicrotask(rescue));
  new MutationObserver(rescue).observe(root, {
    subtree: true,
    childList: true,
    attributeFilter: ["hidden", "disabled"],
  });
}
