import assert from "node:assert/strict";
import { inspect } from "./inspect.js";
import { MARKUP, QUICK, scenario, tokens } from "./rig.js";

const ONE = { models: ["first"] };

scenario("each request has a row, with the reason for a miss", ONE, async (app) => {
  const { page, home, go, sees } = app;
  await go("Activity");
  for (const count of [100, 150]) await home.complete({ prompt: tokens(count) });
  await sees("100 cached");
  await sees("No earlier prompt began like this one");
  assert.equal(await page.locator(".requests li").count(), 2);
  await inspect(page, "activity");
});

scenario("a stopped request counts all that it wrote", ONE, async ({ page, home, go, sees }) => {
  await go("Activity");
  const stop = new AbortController();
  const fields = { prompt: tokens(100), max_tokens: 100_000, stream: true, logprobs: 0 };
  const { body } = await home.complete(fields, stop.signal);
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
    await home.complete(fields);
    await sees(cause, page.locator(".requests li", { hasText: "Refused" }).first());
  }
  assert.doesNotMatch(await page.locator(".requests").innerText(), /0 prompt tokens/);
  await inspect(page, "activity-refused");
});

const UNSAVED = { ...ONE, config: `${QUICK}disk_cache = 0` };
scenario("a miss after an unload names the unload", UNSAVED, async (app) => {
  const { page, home, button, go, sees } = app;
  await home.complete({ prompt: tokens(300) });
  await go("Models");
  await button("Unload").click();
  await button("Load").waitFor();
  await home.complete({ prompt: tokens(300) });
  await go("Activity");
  await sees("the model was unloaded since", page.locator(".requests li").first());
});
