import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { inspect, isInView } from "./inspect.js";
import { CONFIG, MARKUP, QUICK, scenario } from "./rig.js";

const field = (page, label) => page.getByLabel(new RegExp(`^${label}`));

/** Types or chooses each of `values`, by its label. */
async function enter(page, values) {
  for (const [label, value] of Object.entries(values)) {
    const control = field(page, label);
    const isSelect = await control.evaluate((it) => it instanceof HTMLSelectElement);
    await (isSelect ? control.selectOption(value) : control.fill(value));
  }
}

async function save({ page, button, sees }, values) {
  await enter(page, values);
  await button("Save").click();
  await sees("Saved.");
  await button("Close").click();
}

/** Saving must fail with `cause` beside the field, in view, and leave the file and the text. */
async function refuses({ page, home, button, sees }, label, value, cause) {
  const [control, before] = [field(page, label), home.read(CONFIG)];
  const old = await control.inputValue();
  await enter(page, { [label]: value });
  await page.evaluate(() => scrollTo(0, 0));
  await button("Save").click();
  const mistake = page.locator(`#${await control.getAttribute("aria-describedby")}`);
  await sees(cause, mistake);
  assert.ok(await isInView(mistake), `${label}: the mistake is out of view`);
  assert.doesNotMatch(await mistake.innerText(), /--[a-z]|hone (hardware|recommend|tune)/);
  assert.deepEqual(
    [await control.inputValue(), await control.getAttribute("aria-invalid"), home.read(CONFIG)],
    [value, "true", before],
  );
  if (value === "900G") await inspect(page, "settings-refused");
  await enter(page, { [label]: old });
  await mistake.waitFor({ state: "hidden" });
}

async function chooseModel(page, id) {
  await page.getByLabel("Settings for").selectOption(id);
  await page.locator(`form[id="settings-${id}"]`).waitFor();
}

scenario("what is typed survives refreshes, and Enter saves it", { config: "" }, async (app) => {
  const { page, home, go, sees, refreshed } = app;
  await go("Settings");
  await enter(page, { "Context window": "32k", "Unload when idle": "900" });
  await refreshed();
  await page.keyboard.press("Enter");
  await sees("Saved.");
  assert.equal(home.read(CONFIG).trim(), "context = 32768\nidle_unload = 900");
  await save(app, { "System prompt": `Be brief.\n${MARKUP}`, "Reply limit": "4k" });
  assert.match(home.read(CONFIG), /Be brief\.\n<img.*\nmax_tokens = 4096/);
  await inspect(page, "settings");
  home.write(CONFIG, "system = 'Be kind.'");
  await page.waitForFunction(() => document.querySelector("textarea").value === "Be kind.");
});

scenario("a stale tab saves only what was changed in it", {}, async (app) => {
  const { page, home, go, openTab } = app;
  await go("Settings");
  await save(app, { "Cache format": "f16", "Top K": "5" });
  // As in a tab that is hidden, no refresh comes through.
  const held = [];
  const freeze = (route) =>
    route.request().postDataJSON().show ? held.push(route) : route.fallback();
  await page.route("**/hone/app", freeze);
  await enter(page, { Temperature: "0.5" });
  await field(page, "Top K").focus();

  const newer = await openTab();
  await newer.go("Settings");
  await save(newer, { "Cache format": "", "Top K": "7", "Unload when idle": "900" });
  assert.equal(await field(page, "Top K").inputValue(), "5");
  await save(app, {});
  assert.equal(home.read(CONFIG), `${QUICK}top_k = 7\nidle_unload = 900\ntemperature = 0.5\n`);

  await enter(page, { "Unload when idle": "30" });
  await save(newer, { "Unload when idle": "60" });
  await field(page, "Top K").focus();
  await page.unroute("**/hone/app");
  await Promise.allSettled(held.map((route) => route.continue()));
  await app.refreshed();
  const labels = ["Cache format", "Top K", "Unload when idle"];
  const shown = await Promise.all(labels.map((label) => field(page, label).inputValue()));
  assert.deepEqual(shown, ["", "7", "30"]);
});

scenario("a value that hone could not work with is refused at its field", {}, async (app) => {
  const squatter = createServer().unref();
  await once(squatter.listen(0, "127.0.0.1"), "listening");
  const { port } = squatter.address();
  await app.go("Settings");
  for (const mistake of [
    ["Port", String(port), `Another program uses port ${port}`],
    ["Port", "70000", "from 1 to 65535"],
    ["Memory budget", "12", "write it like 12G"],
    ["Memory budget", "900G", "more than this machine's"],
    ["Context on disk", "12", "write it like 12G"],
    ["Device", process.platform === "darwin" ? "cuda" : "metal", "as Device in Settings"],
    ["Address", "0.0.0.0", "needs an API key"],
    ["Threads", "0", "a whole number from 1"],
    ["Unload when idle", MARKUP, MARKUP],
  ]) {
    await refuses(app, ...mistake);
  }
  await save(app, { Port: app.home.env.HONE_PORT, "Memory budget": "1G" });
});

const ONE = { models: ["first"] };
scenario("a model's setting that would keep it from running is refused", ONE, async (app) => {
  await app.go("Settings");
  await chooseModel(app.page, "first");
  await refuses(app, "Memory budget", "64M", "of memory, but hone may use");
  await chooseModel(app.page, "");
  await enter(app.page, { "Memory budget": "64M" });
  await app.button("Save").click();
  await app.sees("first can no longer run");
});

const COMMENTED = `${QUICK}# Why five.
top_k = 5 # short
# The exact one.
kv = "f16"
# The last word.
seed = 1

[models.first]
aliases = [
  "coder", # for the editor
  "fast",  # for scripts
]
`;
const WITH_COMMENTS = { models: ["first"], config: COMMENTED };
scenario("every comment stays in its place", WITH_COMMENTS, async (app) => {
  await app.go("Settings");
  await save(app, { "Top K": "", "Cache format": "" });
  await chooseModel(app.page, "first");
  await save(app, { Aliases: "coder, fast, new" });
  const inOrder =
    /# Why five\.\n *# short\n# The exact one\.\n# The last word\.\nseed = 1\n[\s\S]*"coder", # for the editor\n {2}"fast", {2}# for scripts\n {2}"new"/;
  assert.match(app.home.read(CONFIG), inOrder);
});

const TWINS = {
  models: ["tiny-q4_k", "tiny-q4-k"],
  config: `${QUICK}[models.tiny-q4_k]\ntop_k = 5\n`,
};
scenario("models with like names keep their own settings", TWINS, async (app) => {
  await app.go("Settings");
  await chooseModel(app.page, "tiny-q4-k");
  assert.equal(await field(app.page, "Top K").inputValue(), "");
  await save(app, { "Top K": "7" });
  assert.match(app.home.read(CONFIG), /q4_k]\ntop_k = 5\n\s*\[models.tiny-q4-k]\ntop_k = 7/);
});

const MISSPELT = { models: ["smollm"], config: `${QUICK}memory = 12\n[models.smoll]\ntop_k = 5` };
scenario("what doctor finds in config.toml is shown with its fix", MISSPELT, async (app) => {
  const { page, home, go, sees } = app;
  const problems = (await home.problems()).filter((it) => it.subject === "config.toml");
  assert.equal(problems.length, 2);
  assert.match(problems[1].fix, /rename the table to `\[models."smollm"]`/);
  for (const name of ["Models", "Settings"]) {
    await go(name);
    for (const text of problems.flatMap((it) => [it.message, it.fix])) {
      await sees(text.replaceAll("`", ""));
    }
    await inspect(page, `${name.toLowerCase()}-findings`);
  }
  home.write(CONFIG, `${QUICK}[models.SmolLM]\ntop_k = 5`);
  await page.locator(".findings").waitFor({ state: "hidden" });
  assert.deepEqual(await home.problems(), []);
});
