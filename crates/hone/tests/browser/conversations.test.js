// The chat's conversations: storing, retrying, editing and deleting them.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { answering, hold, say, script, send, steer, submit } from "./chatting.js";
import { inspect } from "./inspect.js";
import { MARKUP, scenario } from "./rig.js";

const ONE = { models: ["first"], refusals: true };
const TWO = { ...ONE, models: ["first", "second"] };

const list = (page) => page.getByRole("region", { name: "Conversations" });
const link = (page, name) => list(page).getByRole("link", { name, exact: true });
const contents = (sent) => sent.messages.map((it) => it.content);
const ending = (content) => [{ choices: [{ delta: { content }, finish_reason: "stop" }] }];

/** Waits until these are the texts of all that match. */
async function expectTexts(page, selector, texts) {
  const areShown = ([selector, wanted]) =>
    JSON.stringify([...document.querySelectorAll(selector)].map((it) => it.textContent.trim())) ===
    wanted;
  await page.waitForFunction(areShown, [selector, JSON.stringify(texts)]).catch(async () => {
    assert.deepEqual(await page.locator(selector).allInnerTexts(), texts);
  });
}
const expectTurns = (page, ...texts) => expectTexts(page, ".bubble, .markdown", texts);
const expectTitles = (page, ...texts) => expectTexts(page, "#history a", texts);

async function exchange(page, question, answer) {
  await script(page, ending(answer));
  await send(page, question);
}

async function confirm({ page, button }, control) {
  await control.click();
  await button("Delete", page.getByRole("dialog")).click();
}

scenario("conversations are kept, retried, edited and deleted", TWO, async (app) => {
  const { page, go, button, sees } = app;
  const model = page.getByRole("combobox", { name: "Model" });
  await go("Chat");
  await exchange(page, MARKUP, "Text.");
  await button("New chat").click();
  await say(page, "Name a fruit.", answering("**Plum**"));
  await model.selectOption("second");
  await say(page, "And another.", answering("Fig"));
  const footers = await page.locator(".reply footer").allTextContents();
  assert.match(footers.join("\n"), /^first · .* tokens a second.*\nsecond · .* tokens a second/);

  await link(page, MARKUP).click();
  await expectTurns(page, MARKUP, "Text.");
  assert.equal(await model.inputValue(), "first");
  await page.goBack();
  await page.reload();
  await expectTurns(page, "Name a fruit.", '"Plum"', "And another.", '"Fig"');
  await expectTexts(page, ".reply footer", footers);
  await expectTitles(page, "Name a fruit.", MARKUP);

  const retried = await steer(page, () => button("Retry").click(), answering("Lime"));
  assert.equal(retried.sent.model, "second");
  assert.deepEqual(contents(retried.sent), ["Name a fruit.", '"**Plum**"', "And another."]);

  // A retry or an edit that is refused loses nothing.
  const refused = { temperature: -1 };
  await sees("Not sent", (await steer(page, () => button("Retry").click(), refused)).reply);
  const editor = page.getByLabel("Your question");
  await button("Edit").first().click();
  await editor.fill("Name a nut.");
  await steer(page, () => editor.press("Enter"), refused);
  assert.equal(await editor.inputValue(), "Name a nut.");
  await expectTurns(page, "Name a fruit.", '"Plum"', "And another.", '"Lime"', "");
  await inspect(page, "conversations-edit");
  const edited = await steer(page, () => button("Send again").click(), answering("Pecan"));
  assert.deepEqual(contents(edited.sent), ["Name a nut."]);

  await exchange(page, "Name a tree.", "Elm");
  await confirm(app, button("Delete").first());
  await expectTurns(page, "Name a tree.", "Elm");
  await page.setViewportSize({ width: 390, height: 800 });
  await button("Conversations").click();
  await inspect(page, "conversations-drawer");
  await confirm(app, button(`Delete ${MARKUP}`));
  const other = await app.openTab();
  await other.go("Chat");
  await expectTitles(other.page, "Name a tree.");
  await link(other.page, "Name a tree.").click();
  await expectTurns(other.page, "Name a tree.", "Elm");

  await hold(page);
  await submit(page, "Name a bush.");
  await other.sees("Unfinished");
  await page.reload();
  await expectTurns(page, "Name a tree.", "Elm", "Name a bush.", "");
});

scenario("two tabs follow each other, and lose nothing of each other's", ONE, async (app) => {
  const { page, go, button, sees, openTab } = app;
  await go("Chat");
  await exchange(page, "One", "1");
  const other = await openTab();
  await other.go("Chat");
  await link(other.page, "One").click();
  await expectTurns(other.page, "One", "1");
  await exchange(other.page, "Two", "2");
  await expectTurns(page, "One", "1", "Two", "2");

  // One tab waits for a reply, in the background, while the other writes on.
  const held = await hold(page);
  await submit(page, "Three");
  await button("New chat").click();
  await sees("Ask anything");
  await other.sees("Unfinished");
  await exchange(other.page, "Four", "4");
  await link(page, "One").click();
  await expectTurns(page, "One", "1", "Two", "2", "Three", "");
  await (await held()).fulfill({ body: `data: ${JSON.stringify(ending("3")[0])}\n\n` });
  await sees("Another tab changed this conversation");
  await expectTitles(other.page, "One", "One");
  for (const tab of [page, other.page]) await tab.reload();
  await expectTurns(page, "One", "1", "Two", "2", "Three", "3");
  await expectTurns(other.page, "One", "1", "Two", "2", "Three", "", "Four", "4");

  await confirm(other, other.button("Delete One").first());
  await expectTurns(page);
  await expectTitles(page, "One");
});

scenario("a storage that is full, newer or blocked is reported", ONE, async (app) => {
  const { page, home, context, go, button, sees, openTab } = app;
  const session = await context.newCDPSession(page);
  await session.send("Storage.overrideQuotaForOrigin", { origin: home.url, quotaSize: 50_000 });
  await go("Chat");
  await exchange(page, "Small", "Yes");
  await button("New chat").click();
  await script(page, [
    { choices: [{ delta: { reasoning_content: randomBytes(200_000).toString("base64") } }] },
    ...ending("Done"),
  ]);
  await send(page, "Large");
  await sees("storage is full");
  await link(page, "Small").click();
  await expectTurns(page, "Small", "Yes");
  await link(page, "Large").click();
  await expectTurns(page, "Large", "Done");
  await session.send("Storage.overrideQuotaForOrigin", { origin: home.url });
  await confirm(app, button("Delete Small"));
  await page.getByText("storage is full").waitFor({ state: "detached" });
  await page.reload();
  await expectTurns(page, "Large", "Done");

  const countAsVersion2 = () =>
    new Promise((resolve) => {
      indexedDB.open("hone", 2).onsuccess = ({ target: { result } }) => {
        const count = result.transaction("turns").objectStore("turns").count();
        count.onsuccess = () => resolve(count.result);
      };
    });
  assert.equal(await page.evaluate(countAsVersion2), 1);
  await button("New chat").click();
  await exchange(page, "Later", "Yes");
  await sees("A newer hone has stored");
  assert.equal(await page.evaluate(countAsVersion2), 1);

  // As Chromium does for a site that may keep no data.
  await context.addInitScript(() => {
    const refuse = () => {
      throw new DOMException("Access is denied", "SecurityError");
    };
    Object.defineProperty(window, "localStorage", { get: refuse });
    IDBFactory.prototype.open = refuse;
  });
  const blocked = await openTab();
  await blocked.go("Chat");
  await blocked.sees("does not let hone store conversations");
  await exchange(blocked.page, "Still", "Here");
  await expectTurns(blocked.page, "Still", "Here");
});
