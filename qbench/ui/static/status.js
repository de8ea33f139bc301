// Progress, and the messages at the foot of the page.

import { button, h } from "./dom.js";
import { useApp, usePanel } from "./kernel.js";

export function Progress() {
  const [app, status] = [useApp(), usePanel("status")];
  const [stage, done, total] = status?.progress ?? [];
  const task = status?.task;
  const cancel = () => app.send("status", "cancel");
  return h(
    ".progress",
    { role: "status", hidden: !stage && !task },
    h("span", stage?.startsWith(task) ? stage : [task, stage].filter(Boolean).join(": ")),
    h("progress", { value: total ? done / total : undefined }),
    task && button("Cancel", "Stop. A search keeps the best that it has found.", cancel),
  );
}

export function Messages() {
  const app = useApp();
  const { failure, notice } = usePanel("status") ?? {};
  const close = button("×", "Dismiss", () => app.send("status", "dismiss"), { look: ".plain" });
  return h(
    ".messages",
    failure && h(".message.failure", { role: "alert" }, h("span", `${failure} Undo goes back to the last recipe.`)),
    notice && h(`.message.${notice[0]}`, { role: "alert" }, h("span", notice[1]), close),
  );
}
