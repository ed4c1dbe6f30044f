import assert from "node:assert/strict";
import { inspect } from "./inspect.js";
import { scenario } from "./rig.js";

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
