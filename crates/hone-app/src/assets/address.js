// The page and its fields, as the address names them: `#chat?model=ID`.

/** @returns {{page: string, fields: URLSearchParams}} */
export function address() {
  const [name, query] = location.hash.slice(1).split("?");
  const links = [...document.querySelectorAll("nav a")];
  const isPage = links.some((link) => link.getAttribute("href") === `#${name}`);
  return { page: isPage && name ? name : "discover", fields: new URLSearchParams(query) };
}

/**
 * Adds no step to the browser's history.
 * @param {URLSearchParams} fields
 */
export function replaceFields(fields) {
  const hash = `#${address().page}?${fields}`;
  if (hash !== location.hash) history.replaceState(null, "", hash);
}
