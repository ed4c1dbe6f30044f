// Shows the page that the address names, and keeps it fresh.

import { address, replaceFields } from "./address.js";
import { chatFields, mountChat } from "./chat.js";
import { enableControls } from "./controls.js";
import { copyOf, on, part, patch } from "./dom.js";
import { valuesOf } from "./forms.js";
import { preference, setPreference } from "./preferences.js";
import { call, explain, Refusal } from "./server.js";
import { applyTheme } from "./theme.js";

const REFRESH_MS = { busy: 300, calm: 1000 };
const links = [...document.querySelectorAll("nav a")];
let timer = 0;
let isFetching = false;
/** Whether something has changed since the running request was made. */
let isOutdated = false;

/** One request runs at a time, so a dragged slider never queues up work. */
async function refresh() {
  isOutdated = isFetching;
  if (isFetching) return;
  clearTimeout(timer);
  isFetching = true;
  const { page, fields } = address();
  const remembered = page === "chat" ? chatFields() : {};
  const request = { show: { ...remembered, ...Object.fromEntries(fields), page } };
  const parts = await call(request).then((answer) => [...answer.children], failedPage);
  isFetching = false;
  if (page === address().page) {
    for (const next of parts) patch(part(document, `#${next.id}`), next);
    applyTheme();
    mountChat();
  }
  const pace = document.querySelector("[data-busy], progress") ? REFRESH_MS.busy : REFRESH_MS.calm;
  if (isOutdated || !document.hidden) timer = setTimeout(refresh, isOutdated ? 0 : pace);
}

/**
 * @param {unknown} error
 * @returns {Element[]}
 */
function failedPage(error) {
  part(document, "#status").replaceChildren();
  if (!(error instanceof Refusal)) return [copyOf("offline")];
  if (error.code === "invalid_owner_token") return [copyOf("stranger")];
  const page = copyOf(error.status === 401 ? "locked" : "refused");
  if (error.status === 401) part(page, "#wrong-key").hidden = !preference("key");
  else part(page, "p").textContent = explain(error);
  return [page];
}

function navigate() {
  const link = part(document, `nav a[href="#${address().page}"]`);
  if (!link.ariaCurrent) {
    const isFirst = links.every((other) => !other.ariaCurrent);
    for (const other of links) other.ariaCurrent = other === link ? "page" : null;
    document.title = `${link.textContent} · hone`;
    part(document, "#page").replaceWith(copyOf("loading"));
    part(document, "#toasts").replaceChildren();
    if (!isFirst) part(document, "main").focus({ preventScroll: true });
  }
  scrollTo(0, 0);
  refresh();
}

/**
 * @param {string} name
 * @param {string} value
 */
function setField(name, value) {
  const { fields } = address();
  fields.set(name, value);
  // The slider's pick takes the place of a model that was chosen by hand.
  if (name === "prefer") fields.delete("model");
  replaceFields(fields);
  refresh();
}

on("input", "input[data-field], select[data-field]", (control) => {
  const { name, type, value, checked } = /** @type {HTMLInputElement} */ (control);
  setField(control.dataset.field || name, type === "checkbox" && !checked ? "off" : value);
});
// What hone measures of a new model may change the top pick, but must not replace it on the page.
on("click", "[data-keeps]", (button) => setField("model", button.dataset.keeps ?? ""));
on("submit", "#key-form", (form) => {
  // The key is kept for this origin alone. A cookie would go to every port of localhost.
  setPreference("key", String(valuesOf(/** @type {HTMLFormElement} */ (form)).key));
  refresh();
});
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
enableControls(refresh);
applyTheme();
navigate();
