// The token, key and theme. Where the browser refuses to store them, they last until a reload.

/** @type {Map<string, string>} */
const unstored = new Map();

/**
 * @param {string} name
 * @returns {string}
 */
export function preference(name) {
  try {
    return unstored.get(name) ?? localStorage.getItem(name) ?? "";
  } catch {
    return "";
  }
}

/**
 * @param {string} name
 * @param {string} value
 */
export function setPreference(name, value) {
  try {
    localStorage.setItem(name, value);
    unstored.delete(name);
  } catch {
    unstored.set(name, value);
  }
}
