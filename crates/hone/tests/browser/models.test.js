import assert from "node:assert/strict";
import { existsSync, readdirSync, renameSync } from "node:fs";
import { inspect, isInView, record } from "./inspect.js";
import { CONFIG, MARKUP, QUICK, scenario, tokens } from "./rig.js";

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

scenario("a model is added by its path as people type it", {}, async (app) => {
  const { page, home, go, sees } = app;
  home.copyModel("tilde.gguf");
  await go("Models");
  for (const [typed, id] of [
    ["~/tilde.gguf", "tilde"],
    [` "${home.copyModel("in quotes.gguf")}" `, "in quotes"],
  ]) {
    await add(page, typed);
    await sees("Loaded", cardOf(page, id));
  }
});

const TWO = { models: ["moved", "lost"] };
scenario("a model whose file is gone is shown with its fix", TWO, async (app) => {
  const { page, home, button, go, sees } = app;
  home.write("elsewhere/.keep", "");
  for (const id of TWO.models)
    renameSync(home.path(`${id}.gguf`), home.path(`elsewhere/${id}.gguf`));
  const problems = await home.problems();
  assert.deepEqual(problems.map((it) => it.subject).sort(), ["lost", "moved"]);
  assert.match(problems[0].fix, /hone rm/);
  await go("Models");
  await sees(`Its files are gone from ${home.path("lost.gguf")}`, cardOf(page, "lost"));
  await inspect(page, "missing");
  await add(page, home.path("elsewhere/moved.gguf"));
  await sees("Loaded", cardOf(page, "moved"));
  await button("Remove", cardOf(page, "lost")).click();
  await button("Remove", page.getByRole("dialog")).click();
  await cardOf(page, "lost").waitFor({ state: "detached" });
  assert.deepEqual(await home.problems(), []);
});

const ONE = { models: ["a"] };
scenario("removing a model unloads it and deletes its conversations", ONE, async (app) => {
  const { page, home, button, go, sees } = app;
  const saved = () => {
    const entries = readdirSync(home.path(".hone/context"), {
      recursive: true,
      withFileTypes: true,
    });
    return entries.filter((it) => it.isFile() && !it.name.endsWith("lock")).length;
  };
  await home.run("connect", "pi", "--model", "a");
  await home.complete({ model: "a", prompt: tokens(600) });
  await home.run("stop");
  assert.ok(saved() > 0);
  await home.complete({ model: "a", prompt: tokens(900) });
  await go("Models");
  await button("Remove", cardOf(page, "a")).click();
  await sees("Pi will need another model", page.getByRole("dialog"));
  await button("Remove", page.getByRole("dialog")).click();
  await sees("Removed a.");
  assert.deepEqual([await home.json("ps"), saved()], [[], 0]);
});

scenario("a model's card has what its self-check found", ONE, async (app) => {
  const { page, home, button, go, sees } = app;
  const card = cardOf(page, "a");
  home.write(CONFIG, "device = 'cpu'");
  await go("Models");
  assert.doesNotMatch(await card.innerText(), /self-check/i);
  await button("Load", card).click();
  await card.getByText("Self-check passed").click();
  await sees((await home.json("show", "a")).self_check.replace("passed: ", ""), card);
  await inspect(page, "self-check");
  const file = home.find(".json").find((it) => it.includes("checks"));
  const record = JSON.parse(home.read(file));
  record.devices.cpu = { caution: "plain", fault: "a product was wrong" };
  home.write(file, JSON.stringify(record));
  // A loaded model shows what its own load found.
  await button("Unload", card).click();
  await sees("its plainest kernels, since a product was wrong", card.locator(".callout"));
  assert.doesNotMatch(await card.innerText(), /passed/);
});
