import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { inspect } from "./inspect.js";
import { scenario } from "./rig.js";

const REPO = "owner/tiny";
const cardOf = (page, name) => page.getByRole("region", { name, exact: true });

async function add({ page, home }, name) {
  home.hub.labels[REPO] = ["Q4_K_M", "Q8_0"];
  await page.getByLabel("Add a model").fill(name);
  await page.keyboard.press("Enter");
}

/** Gives the card of a download that was paused about halfway. */
async function begin(app, label) {
  const name = `hf:${REPO}:${label}`;
  const card = cardOf(app.page, name);
  await add(app, name);
  await card.locator("progress:not([value='0'])[value]").waitFor();
  await app.button("Pause", card).click();
  await app.button("Resume", card).waitFor();
  return card;
}

scenario("a paused download is there after a restart", { refusals: true }, async (app) => {
  const { page, home, button, go, sees, refreshed } = app;
  await go("Models");
  const card = await begin(app, "Q4_K_M");
  await home.restart();
  await page.reload();
  await refreshed();
  await sees("Paused", card);
  assert.match(await home.run("doctor"), /Q4_K_M: its download is paused; `hone pull/);
  await inspect(page, "paused");
  home.hub.offsets.length = 0;
  home.hub.release();
  await button("Resume", card).click();
  await sees("Loaded", page.locator(".model"));
  assert.ok(home.hub.offsets.at(-1) > 0, "the download started over");
  assert.deepEqual([await page.locator(".model").count(), home.find(".partial")], [1, []]);
});

scenario("Discard deletes one of two paused downloads of a repository", {}, async (app) => {
  const { home, button, go, sees } = app;
  await go("Models");
  const [first, second] = [await begin(app, "Q4_K_M"), await begin(app, "Q8_0")];
  await button("Discard", first).click();
  await first.waitFor({ state: "detached" });
  await sees("Paused", second);
  assert.match(home.find(".partial").join(), /^[^,]*Q8_0[^,]*$/);
});

scenario("Pause is obeyed while the hub hangs", {}, async (app) => {
  const { home, button, go } = app;
  await go("Models");
  const card = await begin(app, "Q4_K_M");
  const hanging = home.hub.fallSilent();
  await button("Resume", card).click();
  await hanging;
  await button("Pause", card).click();
  // Well before hone would give up on the hub by itself, after 60 s.
  await button("Resume", card).waitFor({ timeout: 30_000 });
  assert.equal(home.find(".partial").length, 1);
});

scenario("a repository's address is added, and fetched again once it is gone", {}, async (app) => {
  const { page, home, button, go, sees } = app;
  home.hub.release();
  await go("Models");
  await add(app, `https://huggingface.co/${REPO}`);
  await sees("Loaded", page.locator(".model"));
  await home.run("stop");
  const [{ id, path }] = await home.json("list");
  rmSync(path);
  await button("Download again", cardOf(page, id)).click();
  await sees("Loaded", cardOf(page, id));
});
