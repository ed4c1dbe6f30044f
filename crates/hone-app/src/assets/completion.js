// One reply from `/v1/chat/completions`.

import { explain, post, Refusal } from "./server.js";

/**
 * @typedef {import("./database.js").Turn} Turn
 * @typedef {import("./database.js").Reply} Reply
 * @typedef {{content?: string, reasoning_content?: string}} Delta
 * @typedef {{choices?: {delta: Delta, finish_reason?: string | null}[],
 *   timings?: import("./database.js").Timings, error?: {message: string, code?: string}}} Chunk
 */

/**
 * Streams the answer to `turns` into `reply`, and notes there how it ended.
 * @param {Turn[]} turns
 * @param {Reply} reply
 * @param {AbortSignal} signal
 * @param {() => void} onChunk
 */
export async function complete(turns, reply, signal, onChunk) {
  const body = { model: reply.model, messages: alternating(turns).map(asMessage), stream: true };
  try {
    let reason = "";
    for await (const chunk of chunks(await post("/v1/chat/completions", body, signal))) {
      if (chunk.error) throw new Refusal(500, chunk.error.message, chunk.error.code);
      const choice = chunk.choices?.[0];
      reply.content += choice?.delta.content ?? "";
      reply.reasoning += choice?.delta.reasoning_content ?? "";
      reply.timings = chunk.timings ?? reply.timings;
      reason = choice?.finish_reason ?? reason;
      onChunk();
    }
    if (!reason) throw new Refusal(500, "the reply broke off before its end");
    reply.ending = reason === "length" ? "cut" : "done";
  } catch (error) {
    const isTooLong = error instanceof Refusal && error.code === "context_length_exceeded";
    reply.ending = signal.aborted ? "stopped" : isTooLong ? "overflow" : "failed";
    if (reply.ending === "failed") reply.error = explain(error);
  }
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
  for (const turn of turns.filter((it) => it.content)) {
    const last = joined.at(-1);
    if (last?.role === "user" && turn.role === "user") {
      last.content += `\n\n${turn.content}`;
      last.images = [...last.images, ...turn.images];
    } else joined.push({ ...turn });
  }
  return joined;
}

/**
 * @param {Turn} turn
 * @returns {object}
 */
function asMessage(turn) {
  const { role, content } = turn;
  if (turn.role === "assistant") return { role, content, reasoning_content: turn.reasoning };
  if (!turn.images.length) return { role, content };
  const images = turn.images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { role, content: [...images, { type: "text", text: content }] };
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
