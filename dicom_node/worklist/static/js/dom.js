// Building the page. Text only ever becomes text nodes, so no name can be markup.

export const find = (selector, root = document) => root.querySelector(selector);
export const findAll = (selector, root = document) => [...root.querySelectorAll(selector)];

/** `element("td.number", {title: "…"}, child, …)`; the properties are optional. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  return fill(node, ...children);
}

/** Children may be nested in arrays; `false`, `null` and `undefined` leave nothing. */
export function fill(node, ...children) {
  node.replaceChildren(...children.flat(3).filter((child) => child || child === 0));
  return node;
}

export function press(button, pressed) {
  button.setAttribute("aria-pressed", pressed);
}

export function table(headings, rows, whenEmpty) {
  if (!rows.length) return element("p.empty", whenEmpty);
  const cells = (tag, row) => element("tr", row.map((cell) => element(tag, cell)));
  return element(
    "table",
    element("thead", cells("th", headings)),
    element("tbody", rows.map((row) => cells("td", row))),
  );
}

export function toast(text, tone = "") {
  const note = element(`div.toast.${tone}`, text);
  note.onanimationend = () => note.remove();
  fill(find("#toasts"), note);
}

/** Resolves to the dialog's form data, or to null if it is dismissed. */
export function ask(title, body, action) {
  const form = element(
    "form",
    { method: "dialog" },
    element("h2", title),
    body,
    element(
      "footer",
      element("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      element("button.primary", { value: "yes" }, action),
    ),
  );
  const dialog = element("dialog", form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue ? new FormData(form) : null);
    };
  });
}
