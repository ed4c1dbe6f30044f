// A newcomer's whole path, in order. `main.rs` names the program and the model.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { startHub } from "./hub.js";
import { inspect, record, startBrowser, startServer, watch } from "./rig.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const home = mkdtempSync(join(tmpdir(), "hone-"));
const hone = (...words) =>
  JSON.parse(execFileSync(process.env.HONE_PROGRAM, [...words, "--json"], { env }));
const hub = await startHub(
  readFileSync(process.env.HONE_TINY_MODEL),
  (repo) =>
    hone("recommend")
      .models.find((it) => it.repo === repo)
      ?.quantisations.map((it) => it.quantisation) ?? [],
);
const env = { HOME: home, HF_ENDPOINT: hub.url };
const config = join(home, ".hone/config.toml");
let server = await startServer(env);
const context = await startBrowser();
const page = await context.newPage();
const problems = watch(page, server.url);
let model;

const button = (name, within = page) => within.getByRole("button", { name, exact: true });
const sees = (text, within = page.locator("body")) => within.getByText(text).first().waitFor();

async function go(name) {
  await page.getByRole("navigation").getByRole("link", { name }).press("Enter");
  await page.getByRole("heading", { name, level: 1 }).waitFor();
}

async function say(text) {
  const count = await page.locator(".reply").count();
  await page.getByLabel("Message").fill(text);
  await page.keyboard.press("Enter");
  const reply = page.locator(".reply").nth(count);
  await reply.and(page.locator(":not([aria-busy])")).waitFor();
  return reply;
}

/** Lays `fields` over the page's next chat request, since a random model never stops by itself. */
function steer(fields) {
  const change = (route) =>
    route.continue({ postData: { ...route.request().postDataJSON(), ...fields } });
  return page.route("**/v1/chat/completions", change, { times: 1 });
}

let hasFailed = false;
/** Each step builds on those before it, and must leave the console clean. */
function step(name, run) {
  test(name, async (t) => {
    if (hasFailed) return t.skip();
    hasFailed = true;
    await run();
    assert.deepEqual(problems, []);
    assert.equal(await page.locator("main img, #toasts img, #status img, dialog img").count(), 0);
    hasFailed = false;
  });
}

after(async () => {
  await context.browser().close();
  await server.stop();
  rmSync(home, { recursive: true });
});

step("the first start shows this machine and a pick, and the other pages are empty", async () => {
  await page.goto(server.link);
  await button(/^Download/).waitFor();
  await sees(hone("hardware").processor.name);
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
});

step("the slider picks what the command does", async () => {
  await go("Discover");
  for (const [key, prefer] of [
    ["End", "intelligence"],
    ["Home", "speed"],
  ]) {
    await page.getByRole("slider").press(key);
    const { pick } = hone("recommend", "--prefer", prefer);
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
});

step("a download is discarded, paused and resumed, and tuning follows", async () => {
  const partials = () =>
    readdirSync(home, { recursive: true }).filter((it) => it.endsWith(".partial"));
  await button(/^Download/).click();
  await page.waitForFunction(() => document.querySelector("progress")?.value > 0.3);
  await inspect(page, "downloading");
  await button("Pause").press("Enter");
  await button("Resume").waitFor();
  assert.equal(partials().length, 1);
  await button("Discard").click();
  await button(/^Download/).waitFor();
  assert.deepEqual(partials(), []);
  await button(/^Download/).click();
  await page.waitForFunction(() => document.querySelector("progress")?.value > 0.3);
  await button("Pause").press("Enter");
  await button("Resume").waitFor();
  assert.deepEqual(hone("list"), []);
  hub.offsets.length = 0;
  hub.release();
  const stopRecording = await record(page, ".pick");
  await button("Resume").press("Enter");
  await sees("Ready", page.locator(".pick"));
  assert.match(await stopRecording(), /Tuning to this chip\d+ of \d+ kernels/);
  assert.ok(Math.min(...hub.offsets) > 0, "the download started over");
  assert.deepEqual(
    hone("list").map((it) => it.id),
    [model],
  );
  await inspect(page, "ready");
});

step("a chat answers, and the model's HTML stays text", async () => {
  await page.locator("main").getByRole("link", { name: "Chat" }).click();
  await sees("Ask anything");
  await inspect(page, "chat-new");
  const schema = { type: "string", const: `**bold** ${MARKUP}` };
  await steer({ response_format: { type: "json_schema", json_schema: { name: "a", schema } } });
  const reply = await say(`Say ${MARKUP}`);
  assert.equal((await reply.locator(".markdown").innerText()).trim(), `"bold ${MARKUP}"`);
  assert.equal(await reply.locator("strong").innerText(), "bold");
  await steer({ max_tokens: 8, ignore_eos: true });
  await sees(/8 written · [1-9]\d* of \d+ prompt tokens cached/, await say("Go on."));
});

step("reasoning is folded, and a failure in mid-reply is shown", async () => {
  await button("New chat").click();
  const content =
    "Like *this*:\n\n```py\nprint(1)\n```\n\n| a | b |\n|--:|---|\n| 1 | 2 |\n\n![x](http://127.0.0.1:1/x)";
  const events = [{ reasoning_content: `Think ${MARKUP}` }, { content }].map((delta) => ({
    choices: [{ delta }],
  }));
  const body = [...events, { error: { message: MARKUP } }].map(
    (it) => `data: ${JSON.stringify(it)}\n\n`,
  );
  await page.route("**/v1/chat/completions", (route) => route.fulfill({ body: body.join("") }), {
    times: 1,
  });
  const reply = await say("Show me.");
  assert.equal(await reply.getByText("Think").isVisible(), false);
  await reply.locator("summary").press("Enter");
  await sees(`Think ${MARKUP}`);
  assert.equal(await reply.locator(".problem").innerText(), MARKUP);
  assert.deepEqual(await reply.locator("pre, td").allTextContents(), ["print(1)\n", "1", "2"]);
  await inspect(page, "chat");
});

step("Activity has the requests", async () => {
  await go("Activity");
  await sees("No earlier prompt began like this one");
  assert.equal(await page.locator(".requests li").count(), 2);
  await inspect(page, "activity");
});

step("an agent is previewed, connected and restored", async () => {
  const [file, own] = [join(home, ".claude/settings.json"), '{\n  "theme": "dark"\n}\n'];
  mkdirSync(join(home, ".claude"));
  writeFileSync(file, own);
  await go("Connections");
  assert.equal(await button("Connect").count(), 8);
  const card = page.getByRole("form", { name: "Claude Code" });
  await button("Preview", card).press("Enter");
  await sees("ANTHROPIC_BASE_URL", page.getByRole("dialog"));
  await inspect(page, "preview");
  assert.equal(readFileSync(file, "utf8"), own);
  await button("Connect", page.getByRole("dialog")).press("Enter");
  await sees("Connected", card);
  assert.ok(JSON.parse(readFileSync(file)).env.ANTHROPIC_BASE_URL.startsWith(server.url));
  assert.equal(hone("connect")[0].model, model);
  await inspect(page, "connections");
  await button("Copy the OpenAI URL").click();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), `${server.url}/v1`);
  await button("Disconnect", card).click();
  await sees("has its own settings back");
  assert.equal(readFileSync(file, "utf8"), own);
});

step("Settings edit config.toml, and what is typed survives refreshes", async () => {
  await go("Settings");
  await page.getByLabel("Unload when idle").fill(MARKUP);
  await button("Save").click();
  await sees(MARKUP, page.locator("#toasts"));
  assert.equal(existsSync(config), false);
  await page.getByLabel("Unload when idle").fill("900");
  for (const _ of [1, 2]) await page.waitForResponse("**/hone/app");
  await page.keyboard.press("Enter");
  await sees("Saved.");
  assert.equal(readFileSync(config, "utf8").trim(), "idle_unload = 900");
  await inspect(page, "settings");
});

step("names and errors with HTML stay text, and a model is unloaded and removed", async () => {
  const [name, source] = [`"'${MARKUP}`, page.getByLabel("Add another model")];
  const file = join(home, `${name}.gguf`);
  copyFileSync(process.env.HONE_TINY_MODEL, file);
  await go("Models");
  await source.fill(`missing ${MARKUP}`);
  await source.press("Enter");
  await sees(MARKUP, page.getByRole("alert"));
  await source.fill(file);
  await source.press("Enter");
  const card = page.getByRole("region", { name });
  await sees("Loaded", card);
  await inspect(page, "models");
  await button("Dismiss").click();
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
  assert.deepEqual([hone("list").length, existsSync(file)], [1, true]);
});

step("another site can neither call the app nor frame it", async () => {
  const other = await context.newPage();
  await other.goto(hub.url);
  const body = JSON.stringify({ act: { action: "remove", id: model } });
  const statuses = [];
  const session = await context.newCDPSession(other);
  session.on("Network.responseReceivedExtraInfo", ({ statusCode }) => statuses.push(statusCode));
  await session.send("Network.enable");
  const attempt = ([url, body]) =>
    fetch(url, { method: "POST", mode: "no-cors", body }).catch(() => {});
  await other.evaluate(attempt, [`${server.url}/hone/app`, body]);
  await other.setContent(`<iframe src="${server.url}"></iframe>`);
  assert.ok(statuses.includes(403), String(statuses));
  assert.equal(await other.frameLocator("iframe").getByRole("navigation").count(), 0);
  assert.equal(hone("list").length, 1);
  await other.close();
});

step("the page outlasts its server, and asks for a key", async () => {
  await server.stop();
  await sees("hone is not answering");
  await inspect(page, "offline");
  server = await startServer({ ...env, HONE_API_KEY: "secret" }, new URL(server.url).port);
  for (const [key, text] of [
    ["wrong", "not this server's key"],
    ["secret", model],
  ]) {
    await page.getByLabel("API key").fill(key);
    await page.keyboard.press("Enter");
    await sees(text);
    if (key === "wrong") await inspect(page, "locked");
  }
  // The browser itself reports each of those refusals.
  const others = problems.splice(0).filter((it) => !it.startsWith("Failed to load resource"));
  assert.deepEqual(others, []);
});
