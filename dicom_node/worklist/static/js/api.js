// Requests to the node.

import { find, toast } from "./dom.js";

const POLL_MILLISECONDS = 2000;

export class Refusal extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

/** A `background` request is nobody's doing, so it does not keep the login alive. */
export async function request(path, { body, background = false } = {}) {
  const headers = { "X-CSRF-Token": document.body.dataset.csrf };
  if (background) headers["X-Background"] = "1";
  if (body) headers["Content-Type"] = "application/json";
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => null);
  find("#offline").hidden = response !== null;
  if (!response) throw new Refusal(0, "The node does not answer.");
  if (response.ok) return response;
  if (response.status === 401) leave(`/login?next=${location.pathname}`);
  const { detail } = await response.json().catch(() => ({}));
  const text = typeof detail === "string" ? detail : `The node answered ${response.status}.`;
  throw new Refusal(response.status, text);
}

/** Once the login has ended, no patient stays on the screen. */
function leave(path) {
  document.body.hidden = true;
  location.assign(path);
}

export async function api(path, options) {
  const response = await request(`/api/${path}`, options);
  return response.status === 204 ? null : response.json();
}

export function poll(refresh) {
  setTimeout(async () => {
    try {
      if (!document.hidden) await refresh();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
    } finally {
      poll(refresh);
    }
  }, POLL_MILLISECONDS);
}

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal)) return;
  event.preventDefault();
  toast(event.reason.message, "urgent");
});

find("#logout").onclick = async () => {
  await request("/logout", { body: {} });
  leave("/login");
};
