// Buttons, notices and dialogs.

import { copyOf, on, part } from "./dom.js";
import { accept, refuse, valuesOf } from "./forms.js";
import { call, explain, Refusal } from "./server.js";

/** A notice stays for as long as it takes to read. */
const NOTICE_MS = { least: 4000, letter: 60 };
const COPIED_MS = 1500;

/** @param {() => void} afterAction */
export function enableControls(afterAction) {
  document.addEventListener("click", ignoreSecondClick, { capture: true });
  on("submit", "form", (_, event) => event.preventDefault());
  on("click", "button[data-action]", async (button) => {
    await act(/** @type {HTMLButtonElement} */ (button));
    afterAction();
  });
  on("click", "[data-close]", (button) => {
    button.closest("dialog")?.close();
    button.closest(".toast")?.remove();
  });
  on("click", "[data-copy]", async (button) => {
    const text = button.dataset.copy || button.previousElementSibling?.textContent;
    await navigator.clipboard.writeText(text ?? "");
    button.toggleAttribute("data-copied", true);
    setTimeout(() => button.removeAttribute("data-copied"), COPIED_MS);
  });
}

/**
 * The first click of a double one may have turned Send into Stop, or Pause into Resume.
 * @param {MouseEvent} event
 */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button")))
    return;
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** @param {HTMLButtonElement} button */
async function act(button) {
  const { form } = button;
  if (button.ariaBusy || form?.checkValidity() === false) return;
  const values = valuesOf(form);
  const action = { ...JSON.parse(button.dataset.action ?? ""), ...values };
  button.ariaBusy = "true";
  const answer = await call({ act: action }).then((it) => it.firstElementChild, failure);
  button.ariaBusy = null;
  button.closest("dialog")?.close();
  if (form && answer?.matches(".refusal")) {
    part(document, "#toasts").replaceChildren();
    // The user may have left the page while the server looked.
    if (form.isConnected) refuse(form, answer);
    else present(failure(new Refusal(400, answer.textContent)));
    return;
  }
  if (form && !answer?.matches(".bad")) accept(form, values);
  if (answer) present(document.adoptNode(answer));
}

/**
 * @param {unknown} error
 * @returns {Element}
 */
function failure(error) {
  const toast = copyOf("failure");
  part(toast, "p").textContent = explain(error);
  return toast;
}

/** @param {Element} answer A dialog or a notice. */
export function present(answer) {
  if (answer instanceof HTMLDialogElement) {
    document.body.append(answer);
    answer.addEventListener("close", () => answer.remove());
    answer.showModal();
    return;
  }
  part(document, "#toasts").replaceChildren(answer);
  const time = NOTICE_MS.least + NOTICE_MS.letter * answer.textContent.length;
  if (answer.matches(".good")) setTimeout(() => answer.remove(), time);
}
