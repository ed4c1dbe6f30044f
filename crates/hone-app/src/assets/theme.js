// Light or dark, where the user does not want the system's.

import { on } from "./dom.js";
import { preference, setPreference } from "./preferences.js";

on("change", "#theme", (select) => {
  setPreference("theme", /** @type {HTMLSelectElement} */ (select).value);
  applyTheme();
});

export function applyTheme() {
  const theme = preference("theme");
  document.documentElement.dataset.theme = theme;
  const select = document.getElementById("theme");
  if (select instanceof HTMLSelectElement && select.value !== theme) select.value = theme;
}
