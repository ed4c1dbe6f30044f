// A newcomer's path through Discover, from an empty home to a tuned model.

import assert from "node:assert/strict";
import { inspect, record } from "./inspect.js";
import { CONFIG, scenario } from "./rig.js";

scenario("a newcomer gets from the slider to a tuned model", { config: "" }, async (app) => {
  await seeEmptyPages(app);
  await download(app, await slide(app));
});

scenario("Discover goes on when the settings name an absent device", {}, async (app) => {
  app.home.write(CONFIG, "device = 'cuda:7'");
  await app.sees("The Device in Settings is absent");
  await app.sees("Top pick");
});

async function seeEmptyPages({ page, home, button, go, sees }) {
  await button(/^Download/).waitFor();
  await sees((await home.json("hardware")).processor.name);
  await inspect(page, "discover");
  for (const [name, text] of [
    ["Models", "No models yet"],
    ["Connections", "needs a model first"],
    ["Activity", "No requests yet"],
    ["Chat", "No models yet"],
  ]) {
    await go(name);
    await sees(text);
    await inspect(page, `${name.toLowerCase()}-empty`);
  }
}

/** The slider picks what the command does. Gives the last pick's name. */
async function slide({ page, home, go, sees }) {
  let model;
  await go("Discover");
  for (const [key, prefer] of [
    ["End", "intelligence"],
    ["Home", "speed"],
  ]) {
    await page.getByRole("slider").press(key);
    const { pick } = await home.json("recommend", "--prefer", prefer);
    await page.locator(`[aria-valuetext="${prefer}" i]`).waitFor();
    await sees(pick.reason);
    model = pick.name;
  }
  const last = page.locator(".catalogue tbody a").last();
  const title = await last.innerText();
  await last.press("Enter");
  await page.getByRole("heading", { name: title, level: 2 }).waitFor();
  await page.locator(".reason a").click();
  await page.locator(".pick").getByText("Top pick", { exact: true }).waitFor();
  assert.equal(await page.getByRole("slider").inputValue(), "0");
  return model;
}

/** It is discarded, paused and resumed, and tuning follows. */
async function download({ page, home, button, sees }, model) {
  const { hub } = home;
  for (const { repo, quantisations } of (await home.json("recommend")).models) {
    hub.labels[repo] = quantisations.map((it) => it.quantisation);
  }
  const begun = () => page.waitForFunction(() => document.querySelector("progress")?.value > 0.3);
  await button(/^Download/).click();
  await begun();
  await inspect(page, "downloading");
  await button("Pause").press("Enter");
  await button("Resume").waitFor();
  assert.equal(home.find(".partial").length, 1);
  await button("Discard").click();
  await button(/^Download/).waitFor();
  assert.deepEqual(home.find(".partial"), []);
  await button(/^Download/).click();
  await begun();
  await button("Pause").press("Enter");
  await button("Resume").waitFor();
  const stored = async () => (await home.json("list")).filter((it) => it.stored).map((it) => it.id);
  assert.deepEqual(await stored(), []);
  hub.offsets.length = 0;
  hub.release();
  const stopRecording = await record(page, ".pick");
  await button("Resume").press("Enter");
  await sees("Ready", page.locator(".pick"));
  assert.match(await stopRecording(), /Tuning to this chip\d+ of \d+ kernels/);
  assert.ok(Math.min(...hub.offsets) > 0, "the download started over");
  assert.deepEqual(await stored(), [model]);
  await inspect(page, "ready");
  await page.locator("main").getByRole("link", { name: "Chat" }).click();
  await page.getByPlaceholder(`Message ${model}`).waitFor();
}
