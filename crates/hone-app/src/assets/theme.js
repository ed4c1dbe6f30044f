// Light or dark, where the user does not want the system's.

import { on } from "./dom.js";

on("change", "#theme", (select) => {
  localStorage.setItem("theme", /** @type {HTMLSelectElement} */ (select).value);
  applyTheme();
});

export function applyTheme() {
  const theme = localStorage.getItem("theme") ?? "";
  document.documentElement.dataset.theme = theme;
  const select = document.getElementById("theme");
  if (select instanceof HTMLSelectElement && select.value !== theme) select.value = theme;
}
