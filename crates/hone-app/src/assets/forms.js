// What a form sends, and the mistakes that the server finds in it.

import { on, part } from "./dom.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */

// A field that differs from what the server drew is the user's: refreshes leave it alone.
on("input", "form[data-sends-edits] [name]", (element) => {
  const field = /** @type {Field} */ (element);
  const drawn =
    field instanceof HTMLSelectElement
      ? field.querySelector("[selected]")?.getAttribute("value")
      : field.defaultValue;
  field.toggleAttribute("data-edited", field.value !== drawn);
});
on("input", "[aria-invalid]", clearMistake);

/**
 * @param {HTMLFormElement | null} form
 * @returns {Record<string, FormDataEntryValue>}
 */
export function valuesOf(form) {
  if (!form?.hasAttribute("data-sends-edits")) {
    return Object.fromEntries(new FormData(form ?? undefined));
  }
  return Object.fromEntries(edited(form).map((field) => [field.name, field.value]));
}

/**
 * @param {HTMLFormElement} form
 * @param {Record<string, FormDataEntryValue>} sent The user may have typed on since.
 */
export function accept(form, sent) {
  for (const field of form.querySelectorAll("[aria-invalid]")) clearMistake(field);
  for (const field of edited(form)) {
    if (field.value === sent[field.name]) field.removeAttribute("data-edited");
  }
  if (form.hasAttribute("data-clears")) form.reset();
}

/**
 * Puts each mistake beside its field, and brings the first into view.
 * @param {HTMLFormElement} form
 * @param {Element} refusal
 */
export function refuse(form, refusal) {
  for (const field of form.querySelectorAll("[aria-invalid]")) clearMistake(field);
  for (const mistake of [...refusal.children]) {
    const field = part(form, `[name="${mistake.getAttribute("data-for")}"]`);
    field.ariaInvalid = "true";
    placeOf(field)?.append(...mistake.children);
  }
  const first = part(form, "[aria-invalid]");
  first.focus({ preventScroll: true });
  first.scrollIntoView({ block: "center" });
}

/**
 * @param {HTMLFormElement} form
 * @returns {Field[]}
 */
function edited(form) {
  return /** @type {Field[]} */ ([...form.querySelectorAll("[data-edited]")]);
}

/** @param {Element} field */
function clearMistake(field) {
  field.ariaInvalid = null;
  placeOf(field)?.replaceChildren();
}

/**
 * @param {Element} field
 * @returns {HTMLElement | null}
 */
function placeOf(field) {
  return document.getElementById(field.getAttribute("aria-describedby") ?? "");
}
