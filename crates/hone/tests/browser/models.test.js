import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { inspect, isInView, record } from "./inspect.js";
import { CONFIG, MARKUP, QUICK, scenario } from "./rig.js";

const source = (page) => page.getByLabel("Add a model");
const cardOf = (page, name) => page.getByRole("region", { name, exact: true });

async function add(page, name) {
  await source(page).fill(name);
  await source(page).press("Enter");
}

scenario("a name with HTML stays text, from adding a model to removing it", {}, async (app) => {
  const { page, home, button, go, sees } = app;
  const name = `"'${MARKUP}`;
  const [file, card] = [home.copyModel(`${name}.gguf`), cardOf(page, name)];
  await go("Models");
  await add(page, file);
  await sees("Loaded", card);
  assert.equal(await source(page).inputValue(), "");
  await inspect(page, "models");
  for (const other of ["Connections", "Chat", "Settings", "Models"]) {
    await go(other);
    assert.ok((await page.locator("main").textContent()).includes(name), other);
    assert.equal(await page.locator("main img").count(), 0);
  }
  await button("Unload", card).click();
  await button("Load", card).waitFor();
  await button("Remove", card).click();
  await button("Remove", page.getByRole("dialog")).click();
  await card.waitFor({ state: "detached" });
  assert.deepEqual([await home.json("list"), existsSync(file)], [[], true]);
});

const MANY = { models: ["a", "b", "c", "d", "e", "f"] };
scenario("a wrong name is refused beside the field, which keeps it", MANY, async (app) => {
  const { page, home, go, sees, refreshed } = app;
  const mistake = page.locator("#add").getByRole("alert");
  home.write("notes.gguf", "These are notes.");
  await go("Models");
  for (const [name, cause] of [
    [home.path(`missing ${MARKUP}.gguf`), MARKUP],
    [home.path("notes.gguf"), "notes.gguf"],
    ["hf:nobody/nothing", "404"],
    ["zzzz", "zzzz"],
  ]) {
    await add(page, name);
    await sees(cause, mistake);
    await refreshed();
    assert.ok(await isInView(mistake), name);
    assert.doesNotMatch(await mistake.innerText(), /hone (list|pull|recommend)|the command/);
    assert.equal(await source(page).inputValue(), name);
    assert.equal(await page.locator(".model").count(), MANY.models.length);
  }
  await inspect(page, "add-refused");
});

scenario("a model that cannot run names the field to change", { models: ["a"] }, async (app) => {
  app.home.write(CONFIG, `${QUICK}memory = "64M"`);
  await app.go("Models");
  await app.sees("raise Memory budget in Settings", cardOf(app.page, "a"));
});

scenario("an unload during tuning is shown as done", { models: ["a"] }, async (app) => {
  const { page, home, button, go, refreshed } = app;
  const card = cardOf(page, "a");
  home.write(CONFIG, "device = 'cpu'");
  await go("Models");
  const stopRecording = await record(page, "#page");
  // A tiny model is tuned before a click from outside the page could arrive.
  const unloadOnSight = card.evaluate(
    (card) =>
      new Promise((resolve) => {
        new MutationObserver((_, observer) => {
          if (!card.textContent.includes("Tuning to this chip")) return;
          observer.disconnect();
          card.querySelector('[data-action*="unload"]').click();
          resolve();
        }).observe(card, { childList: true, subtree: true });
      }),
  );
  await button("Load", card).click();
  await unloadOnSight;
  await card.getByRole("progressbar").waitFor({ state: "detached" });
  await button("Load", card).waitFor();
  await refreshed();
  assert.doesNotMatch(await stopRecording(), /Try again|stopped|failed/);
  assert.deepEqual(await home.json("ps"), []);
});
