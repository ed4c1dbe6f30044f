// For each test: a scratch home, a server in it, a hub on loopback, and a page on the app.
// `main.rs` names the program and the model.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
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
import { delimiter, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { startHub } from "./hub.js";
import { SIZES, watch } from "./inspect.js";

export const MARKUP = "<img src=x onerror=alert(1)>";
export const CONFIG = ".hone/config.toml";
/** Settings under which a tiny model loads at once. */
export const QUICK = "device = 'cpu'\nthreads = 1\ntune = false\n";

export const tokens = (count) => Array.from({ length: count }, (_, index) => 3 + (index % 200));

const browser = await startBrowser();
after(() => browser.close());

/**
 * A test that must leave the console clean. `models` are stored copies of the tiny one, by id.
 * With `refusals` the server may answer with errors, each of which the browser itself reports.
 */
export function scenario(name, { models = [], config = QUICK, env = {}, refusals = false }, run) {
  test(name, async (t) => {
    const home = new Home();
    const context = await browser.newContext({
      viewport: SIZES.wide,
      permissions: ["clipboard-read", "clipboard-write"],
    });
    context.setDefaultTimeout(120_000);
    t.after(async () => {
      await context.close();
      await home.remove();
    });
    if (config) home.write(CONFIG, config);
    for (const id of models) await home.run("pull", home.copyModel(`${id}.gguf`));
    Object.assign(home.env, env);
    await home.startHub();
    await home.start();
    const problems = [];
    const openTab = async () => {
      const page = await context.newPage();
      watch(page, home.url, problems);
      await page.goto(home.link);
      return new Tab(page);
    };
    const tab = await openTab();
    await run({ ...tab, home, context, openTab });
    const isExpected = (it) => refusals && it.startsWith("Failed to load resource");
    assert.deepEqual(
      problems.filter((it) => !isExpected(it)),
      [],
    );
    const images = tab.page.locator("main img, #toasts img, #status img, dialog img");
    assert.equal(await images.count(), 0);
  });
}

class Tab {
  constructor(page) {
    this.page = page;
  }

  button = (name, within = this.page) => within.getByRole("button", { name, exact: true });

  sees = (text, within = this.page.locator("body")) =>
    within.getByText(text).filter({ visible: true }).first().waitFor();

  go = async (name) => {
    await this.page.getByRole("navigation").getByRole("link", { name }).press("Enter");
    await this.page.getByRole("heading", { name, level: 1 }).waitFor();
  };

  /** Waits until the page shows the server's state as it is now. */
  refreshed = async () => {
    for (const _ of [1, 2, 3]) await this.page.waitForResponse("**/hone/app");
  };
}

class Home {
  folder = mkdtempSync(join(tmpdir(), "hone-"));
  env = { HOME: this.folder, HF_ENDPOINT: "http://127.0.0.1:1" };

  path = (name) => join(this.folder, name);
  read = (name) => readFileSync(this.path(name), "utf8");
  /** The names of all files that end in `suffix`. */
  find = (suffix) =>
    readdirSync(this.folder, { recursive: true }).filter((it) => it.endsWith(suffix));

  write(name, text) {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), text);
  }

  copyModel(name) {
    copyFileSync(process.env.HONE_TINY_MODEL, this.path(name));
    return this.path(name);
  }

  /** The output of a command, whatever its exit code. */
  run(...words) {
    return new Promise((resolve, reject) => {
      execFile(process.env.HONE_PROGRAM, words, { env: this.env }, (error, stdout) =>
        error && !stdout ? reject(error) : resolve(stdout),
      );
    });
  }

  async json(...words) {
    return JSON.parse(await this.run(...words, "--json"));
  }

  /** What `hone doctor` finds wrong. */
  async problems() {
    return (await this.json("doctor")).checks.filter((it) => !it.ok);
  }

  /** A request from another client than the page. */
  complete(fields, signal) {
    const body = JSON.stringify({ model: "first", max_tokens: 8, ignore_eos: true, ...fields });
    const headers = { "content-type": "application/json" };
    return fetch(`${this.url}/v1/completions`, { method: "POST", headers, body, signal });
  }

  async startHub() {
    this.hub = await startHub(readFileSync(process.env.HONE_TINY_MODEL));
    this.env.HF_ENDPOINT = this.hub.url;
  }

  /** A later server has the first one's port. It ends with this process, as its input closes. */
  async start() {
    const flags = ["serve-for-desktop", `--port=${this.env.HONE_PORT ?? 0}`];
    const stdio = ["pipe", "pipe", "inherit"];
    const server = spawn(process.env.HONE_PROGRAM, flags, { env: this.env, stdio });
    const ended = once(server, "exit");
    [this.link] = await Promise.race([once(createInterface(server.stdout), "line"), ended]);
    assert.match(String(this.link), /^http:/);
    const { origin, port } = new URL(this.link);
    [this.url, this.env.HONE_PORT] = [origin, port];
    this.stop = () => {
      server.stdin.end();
      return ended;
    };
  }

  async restart() {
    await this.stop();
    await this.start();
  }

  async remove() {
    this.hub?.close();
    await this.stop?.();
    rmSync(this.folder, { recursive: true });
  }
}

function startBrowser() {
  const folders = process.env.PATH.split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const executablePath = names
    .flatMap((name) => folders.map((it) => join(it, name)))
    .find(existsSync);
  assert.ok(executablePath, "Chromium is not on the PATH");
  return chromium.launch({ executablePath, args: ["--no-proxy-server"] });
}
