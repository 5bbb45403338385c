// The keyboard. A button with `data-key` is pressed by that key while it is on show.

import { find, findAll } from "./dom.js";

function nameOf(event) {
  const { key = "", code } = event;
  if (key.length !== 1) return key;
  // On a Cyrillic, Greek or Arabic layout, a letter goes by its position.
  return ((key > "~" && code.match(/^Key(.)$/)?.[1]) || key).toLowerCase();
}

/** `bindings()` gives the present view's further keys. Only those repeat when held down. */
export function listen(bindings) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || find("dialog[open]")) return;
    const { target } = event;
    if (target.matches("input, textarea, select")) {
      const done = event.key === "Enter" && !event.shiftKey && !event.isComposing;
      if (!done && event.key !== "Escape") return;
      event.preventDefault();
      target.blur();
      return;
    }
    if (target.matches("button, a") && event.key === "Enter") return;
    const name = nameOf(event);
    const button = findAll("[data-key]").find(
      (each) => each.dataset.key === name && each.offsetParent && !each.closest(".pane:not(.active)"),
    );
    const bound = bindings()[name];
    if (!bound && !button) return;
    event.preventDefault();
    if (bound) bound(event);
    else if (!event.repeat) button.click();
  });
  // A clicked button must not keep the focus, or Enter would press it again.
  addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
}
