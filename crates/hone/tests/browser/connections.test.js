import assert from "node:assert/strict";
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
