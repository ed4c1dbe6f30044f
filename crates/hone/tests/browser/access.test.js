// Who may use the app.

import assert from "node:assert/strict";
import { inspect } from "./inspect.js";
import { scenario } from "./rig.js";

const ONE = { models: ["first"], refusals: true };

scenario("another site can neither call the app nor frame it", ONE, async ({ home, context }) => {
  const other = await context.newPage();
  await other.goto(home.hub.url);
  const body = JSON.stringify({ act: { action: "remove", id: "first" } });
  const statuses = [];
  const session = await context.newCDPSession(other);
  session.on("Network.responseReceivedExtraInfo", ({ statusCode }) => statuses.push(statusCode));
  await session.send("Network.enable");
  const attempt = ([url, body]) =>
    fetch(url, { method: "POST", mode: "no-cors", body }).catch(() => {});
  await other.evaluate(attempt, [`${home.url}/hone/app`, body]);
  await other.setContent(`<iframe src="${home.url}"></iframe>`);
  assert.ok(statuses.includes(403), String(statuses));
  assert.equal(await other.frameLocator("iframe").getByRole("navigation").count(), 0);
  assert.equal((await home.json("list")).length, 1);
});

scenario("a browser is let in only by the address that hone app prints", ONE, async (app) => {
  const { page, home, go, sees } = app;
  await go("Models");
  assert.doesNotMatch(page.url(), /token/);
  await page.evaluate(() => localStorage.clear());
  for (const address of [`${home.url}/#token=0123`, `${home.url}/#models`]) {
    await page.goto("about:blank");
    await page.goto(address);
    await sees("Let this browser in");
    assert.doesNotMatch(await page.locator("body").innerText(), /first/);
  }
  await inspect(page, "stranger");
  await page.goto(home.link);
  await go("Models");
  await page.reload();
  await sees("first");
});

scenario("the page outlasts its server, and asks for a key", ONE, async (app) => {
  const { page, home, go, sees } = app;
  await go("Models");
  await home.stop();
  await sees("hone is not answering");
  await inspect(page, "offline");
  home.env.HONE_API_KEY = "secret";
  await home.start();
  for (const [key, text] of [
    ["wrong", "not this server's key"],
    ["secret", "first"],
  ]) {
    await page.getByLabel("API key").fill(key);
    await page.keyboard.press("Enter");
    await sees(text);
    if (key === "wrong") await inspect(page, "locked");
  }
});
