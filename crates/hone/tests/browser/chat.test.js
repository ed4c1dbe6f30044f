import assert from "node:assert/strict";
import { answering, composer, hold, say, script, send } from "./chatting.js";
import { inspect } from "./inspect.js";
import { MARKUP, QUICK, scenario } from "./rig.js";

const ONE = { models: ["first"] };
const TWO = { models: ["first", "second"] };

scenario("a chat answers, and the model's HTML stays text", ONE, async ({ page, go, sees }) => {
  await go("Chat");
  await sees("Ask anything");
  await inspect(page, "chat-new");
  const { reply } = await say(page, `Say ${MARKUP}`, answering(`**bold** ${MARKUP}`));
  assert.equal((await reply.locator(".markdown").innerText()).trim(), `"bold ${MARKUP}"`);
  assert.equal(await reply.locator("strong").innerText(), "bold");
  assert.equal(await reply.locator(".callout:visible").count(), 0);
  const next = await say(page, "Go on.");
  await sees(/^first · .* written · [1-9]\d* of \d+ prompt tokens cached/, next.reply);
});

scenario("reasoning is folded, and a failure in mid-reply is shown", ONE, async (app) => {
  const { page, go, sees } = app;
  await go("Chat");
  const content =
    "Like *this*:\n\n```py\nprint(1)\n```\n\n| a | b |\n|--:|---|\n| 1 | 2 |\n\n![x](http://127.0.0.1:1/x)";
  const deltas = [{ reasoning_content: `Think ${MARKUP}` }, { content }];
  const events = deltas.map((delta) => ({ choices: [{ delta }] }));
  await script(page, [...events, { error: { message: `${MARKUP} (raise --memory)` } }]);
  const reply = await send(page, "Show me.");
  assert.equal(await reply.getByText("Think").isVisible(), false);
  await reply.locator("summary").press("Enter");
  await sees(`Think ${MARKUP}`);
  await sees(`${MARKUP} (raise Memory budget in Settings)`, reply);
  assert.deepEqual(await reply.locator("pre, td").allTextContents(), ["print(1)\n", "1", "2"]);
  await inspect(page, "chat");
  await script(page, events);
  await sees("broke off before its end", await send(page, "Again."));
});

scenario("the model and the draft outlast another page and an unload", TWO, async (app) => {
  const { page, home, go, refreshed } = app;
  await go("Chat");
  await page.getByRole("combobox", { name: "Model" }).selectOption("second");
  await say(page, "Hello.");
  await composer(page).fill("Half a thought");
  await go("Activity");
  await go("Chat");
  await home.run("stop");
  await refreshed();
  assert.equal(await composer(page).inputValue(), "Half a thought");
  await go("Models");
  await go("Chat");
  assert.equal(await composer(page).inputValue(), "Half a thought");
  const { sent } = await say(page, "Still you?");
  assert.deepEqual([sent.model, sent.messages.length], ["second", 3]);
});

scenario("a model that was offered for being loaded stays after its unload", TWO, async (app) => {
  const { page, home, button, go, sees, refreshed } = app;
  await go("Models");
  await button("Load", page.getByRole("region", { name: "second" })).click();
  await sees("Loaded", page.locator("#status"));
  await go("Chat");
  await home.run("stop");
  await refreshed();
  assert.equal((await say(page, "Hello.")).sent.model, "second");
  await home.run("rm", "second");
  await sees("second is missing or cannot run");
  assert.equal(await page.getByRole("combobox", { name: "Model" }).inputValue(), "second");
});

scenario("a question stopped before the first word is sent with the next", ONE, async (app) => {
  const { page, button, go, sees } = app;
  await go("Chat");
  const held = await hold(page);
  await composer(page).fill("My name is Plum.");
  await button("Send").click();
  await held();
  await button("Stop").click();
  await sees("Stopped");
  const { sent } = await say(page, "What is my name?");
  const content = "My name is Plum.\n\nWhat is my name?";
  assert.deepEqual(sent.messages, [{ role: "user", content }]);
});

scenario("a double click on Send does not stop the reply", ONE, async (app) => {
  const { page, button, go, sees } = app;
  await go("Chat");
  const held = await hold(page);
  await composer(page).fill("Hello.");
  await button("Send").dblclick({ delay: 50 });
  assert.ok(await button("Stop").isVisible());
  const route = await held();
  await route.continue({ postData: { ...route.request().postDataJSON(), ...answering("Plum") } });
  await sees('"Plum"');
  assert.equal(await page.locator(".question").count(), 1);
});

const SMALL = { ...ONE, config: `${QUICK}context = 256`, refusals: true };
scenario("a full window is marked, and a refused question is handed back", SMALL, async (app) => {
  const { page, button, go, sees } = app;
  await go("Chat");
  const { reply } = await say(page, "Hello.", { ignore_eos: true });
  await sees("cut off", reply);
  const question = "More, please. ".repeat(40);
  const refused = await send(page, question);
  await sees("window is full", refused);
  await sees("Not sent", refused);
  assert.equal(await composer(page).inputValue(), question);
  await inspect(page, "chat-full");
  await button("New chat").click();
  assert.equal((await say(page, "Hello.")).sent.messages.length, 1);
});

scenario("images are attached or pasted", { ...ONE, refusals: true }, async (tab) => {
  const { page, home, go, button, sees } = tab;
  const seeing = (await home.run("pull", process.env.HONE_SEEING_MODEL)).trim();
  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 200, height: 120 } });
  const file = (name) => ({ name, mimeType: "image/png", buffer });
  await go("Chat");
  await page.getByLabel("Model", { exact: true }).selectOption(seeing);
  const chooser = page.waitForEvent("filechooser");
  await button("Attach images").click();
  await (await chooser).setFiles([file(`${MARKUP}.png`), file("wrong.png")]);
  await button("Remove wrong.png").click();
  const paste = async () => {
    await page.evaluate(
      (bytes) => {
        const image = new Blob([new Uint8Array(bytes)], { type: "image/png" });
        return navigator.clipboard.write([new ClipboardItem({ "image/png": image })]);
      },
      [...buffer],
    );
    await composer(page).press("ControlOrMeta+V");
    await button("Remove image.png").waitFor();
  };
  await paste();
  await inspect(page, "chat-attachments");

  const { reply, sent } = await say(page, "What are these?");
  const [first, second, text] = sent.messages[0].content;
  assert.equal(first.image_url.url, `data:image/png;base64,${buffer.toString("base64")}`);
  assert.deepEqual([second.type, text.text], ["image_url", "What are these?"]);
  await sees("Yes", reply);
  const widths = (images) => images.map((it) => it.naturalWidth);
  assert.deepEqual(await page.locator("main img").evaluateAll(widths), [200, 200]);
  await inspect(page, "chat-images");
  assert.deepEqual((await say(page, "More?")).sent.messages[0], sent.messages[0]);

  await button("New chat").click();
  await page.getByLabel("Model", { exact: true }).selectOption("first");
  await button("Attach images").waitFor({ state: "detached" });
  await paste();
  await sees("not supported by this model", (await say(page, "And this?")).reply);
  await button("Remove image.png").click();
  await button("New chat").click();
});
