// What the Chat page's controls do. The address names the conversation on show.

import { address, replaceFields } from "./address.js";
import { attach, attached, mountAttachments } from "./attachments.js";
import { complete } from "./completion.js";
import { present } from "./controls.js";
import * as conversations from "./conversations.js";
import { copyOf, on, part } from "./dom.js";
import { drawHistory, linkTo } from "./history.js";
import { drawReply, drawTranscript, scrollToEnd, transcript } from "./transcript.js";

/**
 * @typedef {import("./attachments.js").Attachment} Attachment
 * @typedef {import("./database.js").Question} Question
 * @typedef {import("./database.js").Reply} Reply
 */

/** The most of a running reply that a reload loses. */
const SAVE_MS = 2000;
let current = new conversations.Conversation("");
/** What the address named last. It differs from the current id after a fork. */
let addressed = "";
let model = "";
let draft = "";

/**
 * What the page is drawn with, unless its address names another model.
 * @returns {{model?: string}}
 */
export function chatFields() {
  return model ? { model } : {};
}

/** Follows each refresh, of whichever page. */
export function mountChat() {
  const place = document.getElementById("conversation");
  if (!place) {
    if (!transcript.hasChildNodes() && !draft) model = "";
    return;
  }
  model = chosenModel();
  mountAttachments();
  const isEntered = !transcript.isConnected;
  if (isEntered) {
    place.append(transcript);
    setDraft(draft);
  }
  if (!followAddress() && !isEntered) return;
  draw();
  goToComposer();
}

conversations.watchConversations(draw);

on("input", "#chat-model", () => {
  model = chosenModel();
});
on("input", "#message", (input) => {
  draft = /** @type {HTMLTextAreaElement} */ (input).value;
});
on("keydown", "#chat textarea", (input, event) => {
  const { form } = /** @type {HTMLTextAreaElement} */ (input);
  if (event.isComposing) return;
  if (event.key === "Escape" && form?.matches(".editor")) closeEditor();
  if (event.key !== "Enter" || event.shiftKey) return;
  event.preventDefault();
  form?.requestSubmit();
});
on("submit", "#composer", () => {
  if (current.running || !draft.trim()) return;
  send(newQuestion(draft, attached()));
  attach([]);
  setDraft("");
});
on("click", "[data-opener]", (it) => current.running || send(newQuestion(it.textContent, [])));
on("click", "#stop", () => current.running?.abort());
on("click", "#new-chat", startAnother);

on("click", ".reply .retry", () => {
  const question = current.turns.at(-2);
  if (!current.running && question?.role === "user") ask(question, current.turns.length - 2);
});
on("click", ".question .edit", (button) => {
  const { id, content } = questionOf(button);
  current.edit = { id, text: content };
  draw();
  part(transcript, "textarea").focus();
});
on("input", ".editor textarea", (input) => {
  if (current.edit) current.edit.text = /** @type {HTMLTextAreaElement} */ (input).value;
});
on("click", ".editor .cancel", closeEditor);
on("submit", ".editor", async (form) => {
  const [conversation, { edit }, old] = [current, current, questionOf(form)];
  if (conversation.running || !edit?.text.trim()) return;
  conversation.edit = null;
  if (await ask(newQuestion(edit.text, old.images), conversation.turns.indexOf(old))) return;
  conversation.edit = edit;
  draw();
});

on("click", ".question .delete", (button) => {
  const [conversation, { id, content }] = [current, questionOf(button)];
  confirmDeletion("delete-question", content, () => {
    const { turns } = conversation;
    conversation.turns = turns.filter((turn, at) => turn.id !== id && turns[at - 1]?.id !== id);
    conversations.save(conversation);
  });
});
on("click", "#history .delete", (button) => {
  const id = idOf(button);
  confirmDeletion("delete-conversation", button.previousElementSibling?.textContent ?? "", () => {
    conversations.remove(id);
    if (id === current.id) startAnother();
  });
});

/** @returns {boolean} Whether the address has led to another conversation. */
function followAddress() {
  const { page, fields } = address();
  if (page !== "chat") return false;
  const wanted = fields.get("conversation") || addressed || crypto.randomUUID();
  const isOther = wanted !== addressed;
  if (isOther) current = conversations.open(wanted);
  addressed = current.id;
  fields.set("conversation", addressed);
  if (current.turns.length && !fields.has("model")) fields.set("model", model);
  replaceFields(fields);
  return isOther;
}

function draw() {
  if (!transcript.isConnected) return;
  followAddress();
  drawTranscript(current);
  drawHistory(conversations.summaries(), current.id);
  const notice = conversations.storageProblem() || (current.isFork ? "fork" : "");
  const place = part(document, "#storage-notice");
  if (place.firstElementChild?.id === `${notice}-notice`) return;
  place.replaceChildren(notice && copyOf(`${notice}-notice`));
}

/** @param {Question} question If it is refused, it returns to the input box. */
async function send(question) {
  const conversation = current;
  if (await ask(question, conversation.turns.length)) return;
  conversation.unsent.unshift(question);
  if (conversation !== current) return;
  if (!draft) setDraft(question.content);
  attach([...question.images, ...attached()]);
  draw();
  scrollToEnd();
}

/**
 * Puts `question` and its reply in the place of the turns from `index` on. The reply goes on when
 * another conversation is opened.
 * @param {Question} question
 * @param {number} index
 * @returns {Promise<boolean>} False if it was refused, which leaves the turns as they were: such a
 *   question would have every later one refused too.
 */
async function ask(question, index) {
  const [conversation, before, running] = [current, current.turns, new AbortController()];
  const prompt = [...before.slice(0, index), question];
  const [id, model] = [crypto.randomUUID(), chosenModel()];
  /** @type {Reply} */
  const reply = { id, role: "assistant", model, content: "", reasoning: "", ending: "unfinished" };
  Object.assign(conversation, { turns: [...prompt, reply], unsent: [], running });
  conversations.save(conversation);
  draw();
  goToComposer();
  let savedAt = Date.now();
  await complete(prompt, reply, running.signal, () => {
    drawReply(conversation, reply);
    if (Date.now() - savedAt < SAVE_MS) return;
    savedAt = Date.now();
    conversations.save(conversation);
  });
  const isDeleted = conversation.running !== running;
  if (isDeleted) return true;
  const isRefused = !reply.content && ["failed", "overflow"].includes(reply.ending);
  if (isRefused) Object.assign(conversation, { turns: before, unsent: [reply] });
  conversation.running = null;
  conversations.save(conversation);
  draw();
  return !isRefused;
}

/**
 * @param {string} content
 * @param {Attachment[]} images
 * @returns {Question}
 */
function newQuestion(content, images) {
  return { id: crypto.randomUUID(), role: "user", content, images };
}

function startAnother() {
  location.hash = linkTo(crypto.randomUUID(), chosenModel());
  draw();
  goToComposer();
}

function closeEditor() {
  const article = transcript.querySelector("article:has(.editor)");
  current.edit = null;
  conversations.synchronize();
  draw();
  if (article) part(article, ".edit").focus();
}

/**
 * @param {string} template
 * @param {string} text What would be deleted.
 * @param {() => void} remove
 */
function confirmDeletion(template, text, remove) {
  const dialog = /** @type {HTMLDialogElement} */ (copyOf(template));
  part(dialog, ".clipped").textContent = text;
  dialog.addEventListener("submit", () => {
    dialog.close();
    remove();
    draw();
    document.getElementById("message")?.focus();
  });
  present(dialog);
}

/**
 * @param {HTMLElement} control
 * @returns {string} That of the turn or conversation that it belongs to.
 */
function idOf(control) {
  return control.closest("[data-id]")?.getAttribute("data-id") ?? "";
}

/**
 * @param {HTMLElement} control
 * @returns {Question}
 */
function questionOf(control) {
  return /** @type {Question} */ (current.turns.find((turn) => turn.id === idOf(control)));
}

/** @returns {string} */
function chosenModel() {
  return /** @type {HTMLSelectElement} */ (part(document, "#chat-model")).value;
}

/** @param {string} text */
function setDraft(text) {
  draft = text;
  const input = document.getElementById("message");
  if (input instanceof HTMLTextAreaElement) input.value = text;
}

function goToComposer() {
  scrollToEnd();
  part(document, "#message").focus();
}
