import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { inspect } from "./inspect.js";
import { CONFIG, QUICK, scenario } from "./rig.js";

const ONE = { models: ["first"] };
const CLAUDE = ".claude/settings.json";

const cardOf = (page, name) => page.getByRole("form", { name, exact: true });
const badged = (card, text) => card.locator(".badge", { hasText: text }).waitFor();

async function connect({ page, button, go }, name) {
  const card = cardOf(page, name);
  await go("Connections");
  await button("Connect", card).click();
  await badged(card, "Connected");
  return card;
}

/** The card must show `doctor`'s only problem, and Update must mend it. Gives that problem. */
async function mend({ home, button, sees }, card) {
  const problems = await home.problems();
  assert.equal(problems.length, 1, JSON.stringify(problems));
  await sees(problems[0].message.replaceAll("`", ""), card);
  await badged(card, "Check");
  const advice = await card.locator(".callout").innerText();
  assert.match(advice, /Use Update/);
  assert.doesNotMatch(advice, /hone connect/);
  await button("Update", card).click();
  await badged(card, "Connected");
  assert.deepEqual(await home.problems(), []);
  return problems[0].message;
}

scenario("an agent is previewed, connected and restored", ONE, async (app) => {
  const { page, home, button, go, sees } = app;
  const own = '{\n  "theme": "dark"\n}\n';
  home.write(CLAUDE, own);
  await go("Connections");
  assert.equal(await button("Connect").count(), 8);
  const card = cardOf(page, "Claude Code");
  await button("Preview", card).press("Enter");
  await sees("ANTHROPIC_BASE_URL", page.getByRole("dialog"));
  await inspect(page, "preview");
  assert.equal(home.read(CLAUDE), own);
  await button("Connect", page.getByRole("dialog")).press("Enter");
  await badged(card, "Connected");
  assert.ok(JSON.parse(home.read(CLAUDE)).env.ANTHROPIC_BASE_URL.startsWith(home.url));
  assert.equal((await home.json("connect"))[0].model, "first");
  await inspect(page, "connections");
  await button("Copy the OpenAI URL").click();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), `${home.url}/v1`);
  await button("Disconnect", card).click();
  await sees("has its own settings back");
  assert.equal(home.read(CLAUDE), own);
});

const KEYED = { ...ONE, refusals: true };
scenario("an agent is not shown as connected once the server has a key", KEYED, async (app) => {
  const { page, home } = app;
  const card = await connect(app, "OpenCode");
  home.write(CONFIG, `${QUICK}api_key = "secret"`);
  await home.restart();
  await page.getByLabel("API key").fill("secret");
  await page.keyboard.press("Enter");
  assert.match(await mend(app, card), /API key that the agent lacks/);
});

scenario("a changed window is shown as doctor finds it", ONE, async (app) => {
  const card = await connect(app, "Pi");
  app.home.write(CONFIG, `${QUICK}context = 512`);
  assert.match(await mend(app, card), /now has a window of 512/);
});

const TWO = { models: ["first", "second"] };
scenario("a choice that has not been applied is not shown as connected", TWO, async (app) => {
  const { page, home, button, sees, refreshed } = app;
  const card = await connect(app, "Claude Code");
  const [box, before] = [card.getByLabel("Local only"), home.read(CLAUDE)];
  await box.check();
  await badged(card, "Not applied");
  await sees("Local only stays off until you press Update", card);
  await inspect(page, "not-applied");
  await button("Update", card).click();
  await badged(card, "Connected");
  assert.notEqual(home.read(CLAUDE), before);
  await page.goto(`${home.url}/#connections`);
  await refreshed();
  assert.ok(await box.isChecked());
  await card.getByLabel("Model").selectOption("second");
  await badged(card, "Not applied");
});

scenario("an agent on another server is judged as doctor does", ONE, async (app) => {
  const { page, home, go, sees } = app;
  // To the app, the same server under another name is another server.
  const url = home.url.replace("127.0.0.1", "localhost");
  await home.run("connect", "opencode", "--url", url, "--model", "first");
  assert.deepEqual(await home.problems(), []);
  await go("Connections");
  await badged(cardOf(page, "OpenCode"), "Connected");
  await sees(`It uses first at ${url}`);
});

const OPENCODE = ".config/opencode/opencode.json";

function editOpenCode(home, change) {
  const settings = JSON.parse(home.read(OPENCODE));
  change(settings);
  home.write(OPENCODE, JSON.stringify(settings));
}

async function preview({ page, button }, card) {
  await button("Preview", card).click();
  return page.getByRole("dialog").innerText();
}

const SECRET = { ...TWO, config: `${QUICK}api_key = "s3cr3t"`, refusals: true };
scenario("Preview shows the whole change, and no key", SECRET, async (app) => {
  const { page, home, button, go } = app;
  await page.getByLabel("API key").fill("s3cr3t");
  await page.keyboard.press("Enter");
  await go("Connections");
  const card = cardOf(page, "OpenCode");
  const first = await preview(app, card);
  assert.match(first, /apiKey = "\(hidden\)"/);
  assert.doesNotMatch(await page.content(), /s3cr3t/);
  await button("Connect", page.getByRole("dialog")).click();
  await badged(card, "Connected");
  assert.match(home.read(OPENCODE), /s3cr3t/);

  await home.run("rm", "first");
  await badged(card, "Check");
  const update = await preview(app, card);
  assert.match(update, /^Update OpenCode/);
  assert.match(update, /^model = "hone\/second" \(was "hone\/first"\)/m);
  assert.match(update, /provider\.hone\.models\.first\S* is removed/);
  await inspect(page, "preview-update");
});

scenario("the user's key in hone's entry is kept and named", ONE, async (app) => {
  const { page, home, button, sees } = app;
  const card = await connect(app, "OpenCode");
  editOpenCode(home, (settings) => Object.assign(settings.provider.hone.options, { timeout: 7 }));
  for (const [name, said] of [
    ["Update", "provider.hone.options.timeout is your own"],
    ["Disconnect", /own settings back.*provider.hone.options.timeout/],
  ]) {
    await button(name, card).click();
    await sees(said, page.locator("#toasts"));
    assert.equal(JSON.parse(home.read(OPENCODE)).provider.hone.options.timeout, 7);
  }
});

scenario("a side model at another provider is shown as doctor finds it", ONE, async (app) => {
  const card = await connect(app, "OpenCode");
  editOpenCode(app.home, (settings) => Object.assign(settings, { small_model: "other/small" }));
  assert.match(await mend(app, card), /small_model may send text to another provider/);
});

scenario("a damaged record fails only its own card", ONE, async (app) => {
  const { page, home, sees } = app;
  const [codex, pi] = [await connect(app, "Codex"), await connect(app, "Pi")];
  home.write(".hone/connections/codex.json", "{");
  await sees("the record of this connection is damaged", codex);
  await badged(pi, "Connected");
  assert.equal(await page.locator(".agent .callout").count(), 1);
  assert.deepEqual(
    (await home.problems()).map((it) => it.subject),
    ["codex"],
  );
});

const FLAGGED = { ...ONE, env: { HONE_API_KEY: "secret" }, refusals: true };
scenario("the app and the command both connect with the server's values", FLAGGED, async (app) => {
  const { page, home } = app;
  await page.getByLabel("API key").fill("secret");
  await page.keyboard.press("Enter");
  await connect(app, "OpenCode");
  // Only the running server knows them now.
  home.env = { HOME: home.folder };
  await home.run("connect", "pi", "--model", "first");
  await badged(cardOf(page, "Pi"), "Connected");
  for (const file of [OPENCODE, ".pi/agent/models.json"]) {
    assert.match(home.read(file), new RegExp(`${home.url}[^]*secret|secret[^]*${home.url}`));
  }
  assert.deepEqual(await home.problems(), []);
});

scenario("the first release's connections are reported, and Update mends them", {}, async (app) => {
  const { page, home, button, go, sees } = app;
  const fixture = JSON.parse(readFileSync(new URL("../cli/first_release.json", import.meta.url)));
  const local = (name) => name.replace(/^home\//, "");
  for (const [name, text] of Object.entries(fixture.files)) {
    const placed = text.replace(/@ROOT@(\/home)?/g, home.folder);
    home.write(local(name), placed.replace(/http:\/\/127\.0\.0\.1:1\b/g, home.url));
  }
  for (const name of Object.keys(fixture.models)) {
    home.write(local(name), readFileSync(process.env.HONE_TINY_MODEL));
  }
  await go("Connections");
  const problems = await home.problems();
  assert.equal(problems.length, 8, JSON.stringify(problems));
  for (const { subject, message } of problems) {
    const card = page.locator(`form#${subject}`);
    assert.match(message, /an earlier hone made it/);
    await sees(message, card);
    if (subject === "claude-code") await inspect(page, "first-release");
    await button("Update", card).press("Enter");
    await badged(card, "Connected");
  }
  assert.deepEqual(await home.problems(), []);
});
