// The images that wait to go with the Chat page's next message.

import { copyOf, on, part } from "./dom.js";

/** @typedef {{name: string, url: string}} Attachment Its URL holds the file itself. */

const tray = document.createElement("div");
/** @type {Attachment[]} */
let waiting = [];

/** @returns {Attachment[]} */
export function attached() {
  return waiting;
}

/** @param {Attachment[]} images In place of those that wait now. */
export function attach(images) {
  waiting = images;
  tray.replaceChildren(...images.map(thumbnail));
}

export function mountAttachments() {
  if (!tray.isConnected) part(document, "#attachments").append(tray);
}

/**
 * @param {Attachment} image
 * @returns {HTMLImageElement}
 */
export function picture({ name, url }) {
  return Object.assign(new Image(), { src: url, alt: name });
}

on("click", "#attach", () => part(document, "#image-files").click());
on("change", "#image-files", async (element) => {
  const input = /** @type {HTMLInputElement} */ (element);
  await add([...(input.files ?? [])]);
  // Otherwise the same file could not be chosen again.
  input.value = "";
});
// For a model that cannot see, the server's refusal says why.
on("paste", "#message", (_, { clipboardData }) => {
  // Text that is copied from an office program comes with a picture of itself.
  if (!clipboardData || clipboardData.types.includes("text/rtf")) return;
  add([...clipboardData.files].filter((file) => file.type.startsWith("image/")));
});

/**
 * @param {Attachment} image
 * @returns {HTMLElement}
 */
function thumbnail(image) {
  const frame = copyOf("attachment");
  const button = part(frame, "button");
  frame.prepend(picture(image));
  button.ariaLabel = `Remove ${image.name}`;
  button.addEventListener("click", () => {
    attach(waiting.filter((it) => it !== image));
    part(document, "#message").focus();
  });
  return frame;
}

/** @param {File[]} files */
async function add(files) {
  const images = await Promise.all(files.map(read));
  attach([...waiting, ...images]);
}

/**
 * @param {File} file
 * @returns {Promise<Attachment>}
 */
function read(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, url: String(reader.result) });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
