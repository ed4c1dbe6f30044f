// A server in a scratch home, and a browser that checks whatever it is shown.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import axe from "axe-core";
import { chromium } from "playwright-core";

const SIZES = { narrow: { width: 390, height: 800 }, wide: { width: 1280, height: 840 } };

/** It ends with this process at the latest, since its input then closes. `link` lets a browser in. */
export async function startServer(env, port = 0) {
  const flags = ["serve-for-desktop", `--port=${port}`];
  const server = spawn(process.env.HONE_PROGRAM, flags, {
    env,
    stdio: ["pipe", "pipe", "inherit"],
  });
  const ended = once(server, "exit");
  const [link] = await Promise.race([once(createInterface(server.stdout), "line"), ended]);
  assert.match(String(link), /^http:/);
  const stop = () => {
    server.stdin.end();
    return ended;
  };
  return { url: new URL(link).origin, link, stop };
}

export async function startBrowser() {
  const folders = process.env.PATH.split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const executablePath = names
    .flatMap((name) => folders.map((it) => join(it, name)))
    .find(existsSync);
  assert.ok(executablePath, "Chromium is not on the PATH");
  const browser = await chromium.launch({ executablePath, args: ["--no-proxy-server"] });
  const context = await browser.newContext({
    viewport: SIZES.wide,
    permissions: ["clipboard-read", "clipboard-write"],
  });
  context.setDefaultTimeout(60_000);
  return context;
}

/** Gives the list that will collect the page's errors, and its requests to other places. */
export function watch(page, url) {
  const problems = [];
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => request.url().startsWith(url) || problems.push(request.url()));
  return problems;
}

/**
 * Gives a function that returns every text that an element has had since. The page refreshes without
 * rest meanwhile, since a tiny model is tuned between two of its usual refreshes.
 */
export async function record(page, selector) {
  const stop = await page.locator(selector).evaluateHandle((element) => {
    const texts = new Set();
    const timer = setInterval(() => {
      texts.add(element.textContent);
      document.dispatchEvent(new Event("visibilitychange"));
    }, 10);
    return () => {
      clearInterval(timer);
      return [...texts].join("\n");
    };
  });
  return () => stop.evaluate((it) => it());
}

/**
 * Holds the page to axe's rules and to the window's width: narrow and dark, then wide and light.
 * With HONE_SCREENSHOTS, it saves all four ways in that folder.
 */
export async function inspect(page, name) {
  const folder = process.env.HONE_SCREENSHOTS;
  await page.evaluate(`window.axe ?? (() => { ${axe.source} })(); 0`);
  for (const [size, viewport] of Object.entries(SIZES)) {
    await page.setViewportSize(viewport);
    for (const colorScheme of ["dark", "light"]) {
      const where = `${name}-${size}-${colorScheme}`;
      const isChecked = (size === "narrow") === (colorScheme === "dark");
      if (!isChecked && !folder) continue;
      await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
      if (folder) await page.screenshot({ path: join(folder, `${where}.png`) });
      const { violations } = await page.evaluate(() => axe.run({ resultTypes: ["violations"] }));
      const findings = violations
        .filter(({ impact }) => impact === "serious" || impact === "critical")
        .flatMap(({ id, nodes }) =>
          nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`),
        );
      assert.deepEqual(findings, [], where);
      const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
      assert.ok(overflow <= 0, `${where} is ${overflow} pixels too wide`);
    }
  }
}
