// Draws the conversation on show.

import { picture } from "./attachments.js";
import { copyOf, part, patch } from "./dom.js";
import { call } from "./server.js";

/**
 * @typedef {import("./conversations.js").Conversation} Conversation
 * @typedef {import("./database.js").Question} Question
 * @typedef {import("./database.js").Reply} Reply
 * @typedef {{reply: Reply, isBusy: boolean, isUnsent: boolean}} ReplyState
 */

/** How far from the end the user may have scrolled, and still be taken along. */
const FOLLOW_PIXELS = 120;
/** @type {Record<string, string>} */
const ENDINGS = { stopped: "Stopped", unfinished: "Unfinished" };
/** It outlives a visit to another page. */
export const transcript = document.createElement("div");
/** @type {Map<string, HTMLElement>} By their turns' ids. */
const articles = new Map();
/** @type {WeakMap<HTMLElement, (state: ReplyState) => void>} */
const drawers = new WeakMap();

/** @param {Conversation} conversation */
export function drawTranscript(conversation) {
  const { turns, unsent, edit, isLoading } = conversation;
  const shown = [...turns, ...unsent];
  const ids = new Set(shown.map((turn) => turn.id));
  keepingTheEndInView(() => {
    transcript.classList.toggle("loading", isLoading);
    for (const [id, article] of articles) if (!ids.has(id) && articles.delete(id)) article.remove();
    for (const [index, turn] of shown.entries()) {
      const article = articles.get(turn.id) ?? (turn.role === "user" ? question(turn) : reply());
      const place = transcript.children[index] ?? null;
      if (article !== place) transcript.insertBefore(article, place);
      articles.set(turn.id, article);
      article.dataset.id = turn.id;
      article.classList.toggle("unsent", unsent.includes(turn));
      article.classList.toggle("last", turn === turns.at(-1));
      if (turn.role === "user") drawEditor(article, edit?.id === turn.id ? edit.text : null);
      else drawReply(conversation, turn);
    }
  });
}

/**
 * @param {Conversation} conversation
 * @param {Reply} reply
 */
export function drawReply({ turns, unsent, running }, reply) {
  const article = articles.get(reply.id);
  const isBusy = running !== null && reply === turns.at(-1);
  if (article) drawers.get(article)?.({ reply, isBusy, isUnsent: unsent.includes(reply) });
}

export function scrollToEnd() {
  scrollTo(0, document.documentElement.scrollHeight);
}

/**
 * @param {Question} turn
 * @returns {HTMLElement}
 */
function question({ images, content }) {
  const article = copyOf("question");
  part(article, ".bubble").append(...images.map(picture), content);
  part(article, "[data-copy]").dataset.copy = content;
  return article;
}

/**
 * @param {HTMLElement} article
 * @param {string | null} text
 */
function drawEditor(article, text) {
  const editor = article.querySelector(".editor");
  if (text === null) editor?.remove();
  else if (!editor) {
    article.append(copyOf("editor"));
    /** @type {HTMLTextAreaElement} */ (part(article, "textarea")).value = text;
  }
}

/**
 * The server draws its Markdown. Changes that come faster than that are merged.
 * @returns {HTMLElement}
 */
function reply() {
  const article = copyOf("reply");
  const drawn = { markdown: "", error: "" };
  /** @type {ReplyState} */
  let latest;
  let queue = Promise.resolve();
  const drawLatest = async () => {
    const state = { ...latest, reply: { ...latest.reply } };
    const { content, error = "" } = state.reply;
    if (drawn.markdown !== content) await fill(part(article, ".markdown"), "markdown", content);
    if (drawn.error !== error) await fill(part(article, ".problem"), "message", error);
    Object.assign(drawn, { markdown: content, error });
    if (!state.isBusy) keepingTheEndInView(() => drawEnding(article, state));
  };
  drawers.set(article, (state) => {
    latest = state;
    const reasoning = state.reply.reasoning.trim();
    keepingTheEndInView(() => {
      if (state.isBusy) article.ariaBusy = "true";
      part(article, ".reasoning").hidden = !reasoning;
      setText(part(article, ".reasoning div"), reasoning);
    });
    queue = queue.then(drawLatest);
  });
  return article;
}

/**
 * Without a server, the text stands as it is.
 * @param {HTMLElement} element
 * @param {"markdown" | "message"} kind
 * @param {string} text
 */
async function fill(element, kind, text) {
  const request = kind === "markdown" ? { markdown: text } : { message: text };
  const html = await call(request).catch(() => null);
  for (const table of html?.querySelectorAll("table") ?? []) table.tabIndex = 0;
  keepingTheEndInView(() => (html ? patch(element, html) : element.replaceChildren(text)));
}

/**
 * @param {HTMLElement} article
 * @param {ReplyState} state
 */
function drawEnding(article, { reply, isUnsent }) {
  const { model, content, ending, timings } = reply;
  const facts = [isUnsent ? "Not sent" : ENDINGS[ending], ...(timings ? describe(timings) : [])];
  setText(part(article, "footer span"), [model, ...facts].filter(Boolean).join(" · "));
  part(article, "footer [data-copy]").dataset.copy = content;
  article.dataset.ending = ending;
  article.ariaBusy = null;
}

/**
 * @param {import("./database.js").Timings} timings
 * @returns {string[]}
 */
function describe({ cache_n, prompt_n, prompt_ms, predicted_n, predicted_ms }) {
  // The first token comes with the prompt.
  const speed = (1000 * (predicted_n - 1)) / predicted_ms;
  return [
    speed > 0 ? `${speed.toFixed(speed < 10 ? 1 : 0)} tokens a second` : "",
    `${predicted_n} written`,
    `${cache_n} of ${cache_n + prompt_n} prompt tokens cached`,
    `first token in ${(prompt_ms / 1000).toFixed(2)} s`,
  ];
}

/**
 * Setting the same text again would end a selection.
 * @param {HTMLElement} element
 * @param {string} text
 */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {() => void} change */
function keepingTheEndInView(change) {
  const height = document.documentElement.scrollHeight;
  const isAtEnd = height - innerHeight - scrollY < FOLLOW_PIXELS;
  change();
  const hasGrown = document.documentElement.scrollHeight > height;
  if (isAtEnd && hasGrown && transcript.isConnected) scrollToEnd();
}
