// The Chat page's conversation, with its model and draft. They outlive a visit to another page,
// but not a reload.

import { attach, attached, mountAttachments, picture } from "./attachments.js";
import { copyOf, on, part, patch } from "./dom.js";
import { call, explain, post, Refusal } from "./server.js";

/**
 * @typedef {{role: string, content: string, reasoning_content?: string}} Message
 * @typedef {import("./attachments.js").Attachment} Attachment
 * @typedef {Message & {images?: Attachment[]}} Turn
 * @typedef {{cache_n: number, prompt_n: number, prompt_ms: number, predicted_n: number,
 *   predicted_ms: number}} Timings
 * @typedef {{choices?: {delta: Partial<Message>, finish_reason?: string | null}[],
 *   timings?: Timings, error?: {message: string, code?: string}}} Chunk
 * @typedef {{summary?: string, isFull?: boolean, error?: unknown}} Ending
 */

/** How far from the end the user may have scrolled, and still be taken along. */
const FOLLOW_PIXELS = 120;
const transcript = document.createElement("div");
/** @type {Turn[]} */
let messages = [];
/** @type {AbortController | null} */
let running = null;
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
  if (transcript.isConnected) return;
  place.append(transcript);
  setDraft(draft);
  scrollToEnd();
  part(document, "#composer textarea").focus();
}

on("input", "#chat-model", () => {
  model = chosenModel();
});
on("input", "#composer textarea", (input) => {
  draft = /** @type {HTMLTextAreaElement} */ (input).value;
});
on("submit", "#composer", () => {
  if (running || !draft.trim()) return;
  ask(draft, attached());
  attach([]);
  setDraft("");
});
on("keydown", "#composer textarea", (_, event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  part(document, "#send").click();
});
on("click", "[data-opener]", (button) => running || ask(button.textContent, []));
on("click", "#stop", () => running?.abort());
on("click", "#new-chat", () => {
  running?.abort();
  messages = [];
  transcript.replaceChildren();
});

/** @returns {string} */
function chosenModel() {
  return /** @type {HTMLSelectElement} */ (part(document, "#chat-model")).value;
}

/** @param {string} text */
function setDraft(text) {
  draft = text;
  const input = document.querySelector("#composer textarea");
  if (input instanceof HTMLTextAreaElement) input.value = text;
}

/**
 * @param {string} content
 * @param {Attachment[]} images
 */
async function ask(content, images) {
  const [question, reply] = [copyOf("question"), copyOf("reply")];
  const [history, asked] = [messages, { role: "user", content, images }];
  const turns = alternating([...history, asked]).map(withParts);
  const body = { model: chosenModel(), messages: turns, stream: true };
  const answer = { role: "assistant", content: "", reasoning_content: "" };
  const draw = drawer(reply, answer);
  question.append(...images.map(picture), content);
  reply.ariaBusy = "true";
  transcript.append(question, reply);
  scrollToEnd();
  part(document, "#composer textarea").focus();
  running = new AbortController();
  const { signal } = running;
  const ending = await receive(body, signal, answer, draw).catch((error) =>
    signal.aborted ? { summary: "Stopped" } : { error },
  );
  const { summary, isFull, error } = /** @type {Ending} */ (ending);
  // A question that was refused would have every later one refused too.
  const isRefused = Boolean(error) && !answer.content;
  if (!isRefused) history.push(asked);
  else if (!draft) setDraft(content);
  if (isRefused) attach([...images, ...attached()]);
  if (answer.content) history.push(answer);
  running = null;
  const isTooLong = error instanceof Refusal && error.code === "context_length_exceeded";
  const problem = error && !isTooLong ? await inWords(error) : "";
  await draw();
  keepingTheEndInView(() => {
    question.classList.toggle("unsent", isRefused);
    part(reply, ".problem").append(problem);
    part(reply, ".full").hidden = !isFull && !isTooLong;
    part(reply, "footer span").textContent = [body.model, isRefused ? "Not sent" : summary]
      .filter(Boolean)
      .join(" · ");
    part(reply, "footer [data-copy]").dataset.copy = answer.content;
    reply.ariaBusy = null;
  });
}

/**
 * A question that was stopped before its first word has no answer, and joins the next one. Many
 * templates refuse two turns of one role in a row.
 * @param {Turn[]} turns
 * @returns {Turn[]}
 */
function alternating(turns) {
  /** @type {Turn[]} */
  const joined = [];
  for (const turn of turns) {
    const last = joined.at(-1);
    if (last?.role === turn.role) {
      last.content += `\n\n${turn.content}`;
      last.images = [...(last.images ?? []), ...(turn.images ?? [])];
    } else joined.push({ ...turn });
  }
  return joined;
}

/**
 * @param {Turn} turn
 * @returns {object} The API's message.
 */
function withParts({ images = [], ...message }) {
  if (!images.length) return message;
  const parts = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { ...message, content: [...parts, { type: "text", text: message.content }] };
}

/**
 * Streams the reply into `answer`.
 * @param {object} body
 * @param {AbortSignal} signal
 * @param {Required<Message>} answer
 * @param {() => void} draw
 * @returns {Promise<Ending>}
 */
async function receive(body, signal, answer, draw) {
  let [summary, reason] = ["", ""];
  for await (const chunk of chunks(await post("/v1/chat/completions", body, signal))) {
    if (chunk.error) throw new Refusal(500, chunk.error.message, chunk.error.code);
    const choice = chunk.choices?.[0];
    answer.content += choice?.delta.content ?? "";
    answer.reasoning_content += choice?.delta.reasoning_content ?? "";
    reason = choice?.finish_reason ?? reason;
    if (chunk.timings) summary = describe(chunk.timings);
    draw();
  }
  if (!reason) throw new Refusal(500, "the reply broke off before its end");
  // The page sets no limit of its own.
  return { summary, isFull: reason === "length" };
}

/**
 * @param {unknown} error
 * @returns {Promise<Node | string>}
 */
async function inWords(error) {
  const message = explain(error);
  return call({ message }).catch(() => message);
}

/**
 * Gives a function that brings `reply` up to date. Calls that come faster than the server draws
 * Markdown are merged.
 * @param {HTMLElement} reply
 * @param {Required<Message>} answer
 * @returns {() => Promise<void>}
 */
function drawer(reply, answer) {
  const [markdown, reasoning] = [part(reply, ".markdown"), part(reply, ".reasoning")];
  let drawn = "";
  let queue = Promise.resolve();
  const drawText = async () => {
    if (drawn === answer.content) return;
    drawn = answer.content;
    const html = await call({ markdown: drawn }).catch(() => null);
    for (const table of html?.querySelectorAll("table") ?? []) table.tabIndex = 0;
    keepingTheEndInView(() => (html ? patch(markdown, html) : markdown.replaceChildren(drawn)));
  };
  return () => {
    keepingTheEndInView(() => {
      reasoning.hidden = !answer.reasoning_content.trim();
      part(reasoning, "div").textContent = answer.reasoning_content.trim();
    });
    queue = queue.then(drawText);
    return queue;
  };
}

/**
 * @param {Response} response Server-sent events.
 * @returns {AsyncGenerator<Chunk>}
 */
async function* chunks(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let next = await reader?.read(); next && !next.done; next = await reader?.read()) {
    const lines = (rest + next.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data: {")) yield JSON.parse(line.slice("data: ".length));
    }
  }
}

/**
 * @param {Timings} timings
 * @returns {string}
 */
function describe({ cache_n, prompt_n, prompt_ms, predicted_n, predicted_ms }) {
  // The first token comes with the prompt.
  const speed = (1000 * (predicted_n - 1)) / predicted_ms;
  return [
    speed > 0 && `${speed.toFixed(speed < 10 ? 1 : 0)} tokens a second`,
    `${predicted_n} written`,
    `${cache_n} of ${cache_n + prompt_n} prompt tokens cached`,
    `first token in ${(prompt_ms / 1000).toFixed(2)} s`,
  ]
    .filter(Boolean)
    .join(" · ");
}

/** @param {() => void} change */
function keepingTheEndInView(change) {
  const left = document.documentElement.scrollHeight - innerHeight - scrollY;
  change();
  if (left < FOLLOW_PIXELS && transcript.isConnected) scrollToEnd();
}

function scrollToEnd() {
  scrollTo(0, document.documentElement.scrollHeight);
}
