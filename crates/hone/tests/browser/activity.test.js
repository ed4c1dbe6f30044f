import assert from "node:assert/strict";
import { inspect } from "./inspect.js";
import { MARKUP, QUICK, scenario } from "./rig.js";

const ONE = { models: ["first"] };
const tokens = (count) => Array.from({ length: count }, (_, index) => 3 + (index % 200));

function complete(home, fields, signal) {
  const body = JSON.stringify({ model: "first", max_tokens: 8, ignore_eos: true, ...fields });
  const headers = { "content-type": "application/json" };
  return fetch(`${home.url}/v1/completions`, { method: "POST", headers, body, signal });
}

scenario("each request has a row, with the reason for a miss", ONE, async (app) => {
  const { page, home, go, sees } = app;
  await go("Activity");
  for (const count of [100, 150]) await complete(home, { prompt: tokens(count) });
  await sees("100 cached");
  await sees("No earlier prompt began like this one");
  assert.equal(await page.locator(".requests li").count(), 2);
  await inspect(page, "activity");
});

scenario("a stopped request counts all that it wrote", ONE, async ({ page, home, go, sees }) => {
  await go("Activity");
  const stop = new AbortController();
  const fields = { prompt: tokens(100), max_tokens: 100_000, stream: true, logprobs: 0 };
  const { body } = await complete(home, fields, stop.signal);
  let [text, received] = ["", 0];
  for await (const part of body.pipeThrough(new TextDecoderStream())) {
    text += part;
    const events = text.split("\n\n").slice(0, -1);
    const chunks = events.filter((it) => it.startsWith("data: {")).map((it) => it.slice(6));
    received = chunks.flatMap((it) => JSON.parse(it).choices[0].logprobs?.tokens ?? []).length;
    if (received >= 30) break;
  }
  stop.abort();
  await sees("Cancelled");
  const written = await page.locator(".requests .fact", { hasText: "Written" }).innerText();
  assert.ok(Number(written.replaceAll(",", "").match(/\d+/)) >= received, written);
  await sees("100 prompt tokens");
});

const SMALL = { ...ONE, config: `${QUICK}context = 128` };
scenario("a refused request has a row with its cause", SMALL, async (app) => {
  const { page, home, go, sees } = app;
  await go("Activity");
  for (const [fields, cause] of [
    [{ prompt: tokens(200) }, "200 tokens"],
    [{ prompt: [1], model: MARKUP }, "There is no model"],
  ]) {
    await complete(home, fields);
    await sees(cause, page.locator(".requests li", { hasText: "Refused" }).first());
  }
  await inspect(page, "activity-refused");
});

const UNSAVED = { ...ONE, config: `${QUICK}disk_cache = 0` };
scenario("a miss after an unload names the unload", UNSAVED, async (app) => {
  const { page, home, button, go, sees } = app;
  await complete(home, { prompt: tokens(300) });
  await go("Models");
  await button("Unload").click();
  await button("Load").waitFor();
  await complete(home, { prompt: tokens(300) });
  await go("Activity");
  await sees("the model was unloaded since", page.locator(".requests li").first());
});
