// Draws the list of conversations.

import { copyOf, on, part, patch } from "./dom.js";

const DAY = new Intl.DateTimeFormat("en", { dateStyle: "medium" });

on("click", "#history a", () => document.getElementById("history")?.togglePopover(false));

/**
 * @param {string} conversation
 * @param {string} model
 * @returns {string}
 */
export function linkTo(conversation, model) {
  return `#chat?${new URLSearchParams({ conversation, model })}`;
}

/**
 * @param {import("./database.js").Summary[]} summaries
 * @param {string} currentId
 */
export function drawHistory(summaries, currentId) {
  const rows = document.createDocumentFragment();
  let lastDay = "";
  for (const { id, title, model, updated } of summaries) {
    const day = dayOf(updated);
    if (day !== lastDay) {
      rows.append(Object.assign(document.createElement("h3"), { textContent: day }));
    }
    lastDay = day;
    const row = copyOf("history-row");
    const link = Object.assign(part(row, "a"), { href: linkTo(id, model), textContent: title });
    link.title = title;
    link.ariaCurrent = id === currentId ? "true" : null;
    part(row, "button").ariaLabel = `Delete ${title}`;
    row.id = `conversation-${id}`;
    row.dataset.id = id;
    rows.append(row);
  }
  patch(part(document, "#history [data-own]"), rows);
}

/**
 * @param {number} time
 * @returns {string}
 */
function dayOf(time) {
  const day = DAY.format(time);
  return day === DAY.format() ? "Today" : day;
}
