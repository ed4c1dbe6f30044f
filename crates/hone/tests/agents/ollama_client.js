// Ollama's official JavaScript client. It validates nothing, so this checks each field's type.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [folder, model, embedder, scriptedHost, task] = process.argv.slice(2);
const { Ollama } = createRequire(folder)("ollama");
const [client, scripted] = [new Ollama(), new Ollama({ host: scriptedHost })];

const isText = (it) => typeof it === "string";
const isTime = (it) => isText(it) && !Number.isNaN(Date.parse(it));
const isCount = (it) => Number.isInteger(it) && it >= 0;
const CHUNK = { model: isText, created_at: isTime, done: (it) => typeof it === "boolean" };
const LAST = {
  done: (it) => it === true,
  done_reason: (it) => it === "stop" || it === "length",
  total_duration: isCount,
  load_duration: isCount,
  prompt_eval_count: isCount,
  prompt_eval_duration: isCount,
  eval_count: isCount,
  eval_duration: isCount,
};
const LISTED = { name: isText, model: isText, modified_at: isTime, size: isCount, digest: isText };

function check(object, shape) {
  for (const [key, fits] of Object.entries(shape)) {
    assert(fits(object[key]), `${key} in ${JSON.stringify(object)}`);
  }
}

async function chunksOf(reply, stream) {
  const chunks = stream ? await Array.fromAsync(await reply) : [await reply];
  for (const chunk of chunks) check(chunk, CHUNK);
  check(chunks.at(-1), LAST);
  return chunks;
}

async function chat(server, request) {
  const chunks = await chunksOf(server.chat({ model, ...request }), request.stream);
  const parts = chunks.map((chunk) => chunk.message);
  for (const part of parts) check(part, { role: (it) => it === "assistant", content: isText });
  return {
    role: "assistant",
    content: parts.map((part) => part.content).join(""),
    thinking: parts.map((part) => part.thinking ?? "").join(""),
    tool_calls: parts.flatMap((part) => part.tool_calls ?? []),
  };
}

const question = { role: "user", content: "How is the sky?" };
const answers = [];
for (const stream of [false, true]) {
  const plain = { stream, think: false };
  const answer = await chat(client, { ...plain, messages: [question] });
  const images = [readFileSync("red.png")];
  const seen = await chat(client, { ...plain, messages: [{ ...question, images }] });
  assert(answer.content && seen.content && seen.content !== answer.content);
  const generated = await chunksOf(
    client.generate({ ...plain, model, prompt: question.content }),
    stream,
  );
  assert.equal(generated.map((chunk) => chunk.response).join(""), answer.content);
  assert(generated.at(-1).context.every(isCount));
  answers.push(answer);

  const parameters = { type: "object", properties: { city: { type: "string" } } };
  const tools = [{ type: "function", function: { name: "weather", parameters } }];
  const messages = [{ role: "user", content: task }];
  const asked = await chat(scripted, { stream, think: true, tools, messages });
  assert.equal(asked.thinking, "I see.");
  assert.deepEqual(asked.tool_calls[0].function.arguments, { city: "Oslo" });
  messages.push(asked, { role: "tool", tool_name: "weather", content: "sunny" });
  assert.equal((await chat(scripted, { stream, tools, messages })).content, "DONE-1.");
}
assert.deepEqual(answers[0], answers[1]);

const { embeddings } = await client.embed({ model: embedder, input: ["a", "b"] });
assert(embeddings.length === 2 && embeddings.every((it) => Math.abs(Math.hypot(...it) - 1) < 1e-4));
const { embedding } = await client.embeddings({ model: embedder, prompt: "a" });
assert.equal(embedding.length, embeddings[0].length);

const [stored, loaded] = [(await client.list()).models, (await client.ps()).models];
assert.deepEqual([stored.length, loaded.length], [2, 2]);
for (const entry of stored) check(entry, LISTED);
for (const entry of loaded) check(entry, { ...LISTED, expires_at: isTime, size_vram: isCount });
assert((await client.show({ model })).capabilities.includes("vision"));
assert.match((await client.version()).version, /^\d+\.\d+\.\d+$/);
await assert.rejects(client.chat({ model: "absent", messages: [question] }), { status_code: 404 });
await assert.rejects(client.delete({ model }), /hone rm/);
console.log("All passed");
