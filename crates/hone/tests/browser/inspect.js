// Checks of whatever a page shows.

import assert from "node:assert/strict";
import { join } from "node:path";
import axe from "axe-core";

export const SIZES = { narrow: { width: 390, height: 800 }, wide: { width: 1280, height: 840 } };

/** Adds the page's errors, and its requests to other places, to `problems`. */
export function watch(page, url, problems) {
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => request.url().startsWith(url) || problems.push(request.url()));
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

/** Whether all of an element is in the window, with nothing over its middle. */
export function isInView(locator) {
  return locator.evaluate((element) => {
    const { top, bottom, left, right } = element.getBoundingClientRect();
    const front = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
    return top >= 0 && bottom <= innerHeight && element.contains(front);
  });
}
