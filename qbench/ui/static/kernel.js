// The page's side of qbench/ui/event_loop.py: reading the panels, sending actions, and hearing their answers.

import { useContext, useLayoutEffect, useReducer, useState } from "./vendor/hooks.mjs";
import { createContext } from "./vendor/preact.mjs";

const ENDED = ["restarting", "autorestarting", "terminating", "dead"];

export const AppContext = createContext();
export const useApp = () => useContext(AppContext);

/** Return the `app` through which one view of the widget talks to the kernel, until the signal aborts. */
export function connect({ model, host, el }, root, signal) {
  const view = Math.random().toString(36).slice(2);
  const [parsed, waiting] = [new Map(), new Map()];
  let [sent, heard] = [0, 0];

  // Jupyter's widgets hear nothing of a crash or a restart, so the kernel itself is watched. marimo has none to watch.
  const disconnect = () => el.classList.add("qb-disconnected");
  const kernel = model.widget_manager?.kernel;
  const follow = (_, status) => ENDED.includes(status) && disconnect();
  kernel?.statusChanged.connect(follow);
  kernel?.disposed.connect(disconnect);
  signal.addEventListener("abort", () => {
    kernel?.statusChanged.disconnect(follow);
    kernel?.disposed.disconnect(disconnect);
  });

  function read(panel) {
    const text = model.get(panel);
    if (parsed.get(panel)?.text !== text) parsed.set(panel, { text, data: JSON.parse(text) });
    return parsed.get(panel).data;
  }

  /**
   * Send an action. The promise resolves once the panels show its outcome: to the text of its refusal, or to "".
   * A refusal goes to the message bar, unless the caller shows it `inPlace`. The kernel refuses an action if it
   * refused one of those that the action `needs`, which are named by their promises' `ticket`.
   */
  function send(panel, action, values = {}, { buffers = [], needs = [], inPlace = false } = {}) {
    const ticket = ++sent;
    root.toggleAttribute("data-waiting", true);
    try {
      model.send({ panel, action, arguments: values, view, ticket, heard, needs, inPlace }, undefined, buffers);
    } catch {
      disconnect();
    }
    return Object.assign(new Promise((resolve) => waiting.set(ticket, resolve)), { ticket });
  }

  model.on("change:status", () => {
    const { answered = 0, refusals } = read("status")?.answers[view] ?? {};
    while (heard < answered) {
      waiting.get(++heard)(refusals[heard] ?? "");
      waiting.delete(heard);
    }
    root.toggleAttribute("data-waiting", heard < sent);
  });

  return {
    model,
    host,
    root,
    view,
    read,
    send,
    get facts() {
      return read("toolbar");
    },
  };
}

export const useRedraw = () => useReducer((count) => count + 1, 0)[1];

/** Return a panel's data, and draw the component again whenever it changes. */
export function usePanel(panel) {
  const [{ model, read }, redraw] = [useApp(), useRedraw()];
  useLayoutEffect(() => {
    model.on(`change:${panel}`, redraw);
    return () => model.off(`change:${panel}`, redraw);
  }, [model, panel, redraw]);
  return read(panel);
}

/**
 * Return the value to show, and `propose(value, answer)`, which shows the user's choice until its answer has come.
 * Replies to earlier actions therefore never take a control back to an older state.
 */
export function useOptimistic(confirmed) {
  const [proposal, setProposal] = useState(null);
  async function propose(value, answer) {
    const own = { value };
    setProposal(own);
    await answer;
    setProposal((latest) => (latest === own ? null : latest));
  }
  return [proposal ? proposal.value : confirmed, propose];
}
