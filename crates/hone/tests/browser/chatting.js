// Using the Chat page, and deciding what its requests get.

const ROUTE = "**/v1/chat/completions";
/** A random model never stops by itself, so it may not reason, and a schema says its answer. */
export const answering = (text) => ({
  reasoning_effort: "none",
  response_format: {
    type: "json_schema",
    json_schema: { name: "a", schema: { type: "string", const: text } },
  },
});

export const composer = (page) => page.getByLabel("Message", { exact: true });
const ended = (reply) => reply.and(reply.page().locator(":not([aria-busy])")).waitFor();

/** Sends `text` with `fields` laid over its request. Gives the reply, and what the page sent. */
export function say(page, text, fields) {
  return steer(page, () => submit(page, text), fields);
}

/** The same for the request that `action` makes. */
export async function steer(page, action, fields = answering("Yes")) {
  const held = await hold(page);
  await action();
  const route = await held();
  const sent = route.request().postDataJSON();
  const id = await page.locator(".reply[aria-busy]").last().getAttribute("data-id");
  const reply = page.locator(`[data-id="${id}"]`);
  await route.continue({ postData: { ...sent, ...fields } });
  await ended(reply);
  return { reply, sent };
}

export async function submit(page, text) {
  await composer(page).fill(text);
  await composer(page).press("Enter");
}

export async function send(page, text) {
  await submit(page, text);
  const reply = page.locator(".reply").last();
  await ended(reply);
  return reply;
}

/** The next request is answered with these events. */
export function script(page, events) {
  const body = events.map((it) => `data: ${JSON.stringify(it)}\n\n`).join("");
  return page.route(ROUTE, (route) => route.fulfill({ body }), { times: 1 });
}

/** The next request waits. Gives a function that returns its route, once it has been made. */
export async function hold(page) {
  let held;
  const route = new Promise((resolve) => {
    held = resolve;
  });
  await page.route(ROUTE, held, { times: 1 });
  return () => route;
}
