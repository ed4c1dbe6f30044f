// Reading and patching the document.

/**
 * The element that the server's markup is known to have.
 * @param {ParentNode} root
 * @param {string} selector
 * @returns {HTMLElement}
 */
export function part(root, selector) {
  const element = root.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * A copy of one of the shell's templates.
 * @param {string} id
 * @returns {HTMLElement}
 */
export function copyOf(id) {
  const template = /** @type {HTMLTemplateElement} */ (part(document, `template#${id}`));
  return part(document.importNode(template.content, true), "*");
}

/**
 * @param {string} html Only ever the server's, which has escaped all text in it.
 * @returns {DocumentFragment}
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/**
 * Handles events on elements that match, whenever those are drawn.
 * @template {keyof DocumentEventMap} Type
 * @param {Type} type
 * @param {string} selector
 * @param {(element: HTMLElement, event: DocumentEventMap[Type]) => void} handle
 */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target instanceof Element && event.target.closest(selector);
    if (element instanceof HTMLElement) handle(element, event);
  });
}

/**
 * Gives `old` the children of `next` with the fewest changes, so that focus, selection, typed text
 * and open folds survive. An element with `data-own` is filled by a script, and is left alone.
 * @param {Element} old
 * @param {ParentNode} next
 */
export function patch(old, next) {
  /** @type {ChildNode | null} */
  let place = old.firstChild;
  for (const wanted of [...next.childNodes]) {
    let match = place;
    while (match && !isSameKind(match, wanted)) match = match.nextSibling;
    if (!match) {
      old.insertBefore(wanted, place);
      continue;
    }
    place = removeUpTo(place, match)?.nextSibling ?? null;
    if (match instanceof Element && wanted instanceof Element) {
      patchAttributes(match, wanted);
      if (match instanceof HTMLTextAreaElement) patchText(match, wanted.textContent);
      else if (!match.hasAttribute("data-own")) patch(match, wanted);
    } else if (match.nodeValue !== wanted.nodeValue) {
      match.nodeValue = wanted.nodeValue;
    }
  }
  removeUpTo(place, null);
}

/**
 * @param {Node} a
 * @param {Node} b
 * @returns {boolean}
 */
function isSameKind(a, b) {
  if (!(a instanceof Element && b instanceof Element)) return a.nodeName === b.nodeName;
  if (a.nodeName !== b.nodeName || a.id !== b.id) return false;
  if (a instanceof HTMLOptionElement) return a.value === b.getAttribute("value");
  // A button keeps the focus when it turns from Pause into Resume.
  return a instanceof HTMLButtonElement || a.classList[0] === b.classList[0];
}

/**
 * @param {ChildNode | null} first
 * @param {ChildNode | null} kept
 * @returns {ChildNode | null} `kept`
 */
function removeUpTo(first, kept) {
  for (let node = first; node && node !== kept; ) {
    const after = node.nextSibling;
    node.remove();
    node = after;
  }
  return kept;
}

/**
 * @param {HTMLTextAreaElement} field
 * @param {string} text
 */
function patchText(field, text) {
  if (field.defaultValue === text) return;
  field.defaultValue = text;
  if (!field.closest("[data-edited]")) field.value = text;
}

/** What the user or a script sets, and the server never does. */
const OWN_ATTRIBUTES = ["open", "aria-busy", "aria-invalid", "data-copied", "data-edited"];

/**
 * @param {Element} old
 * @param {Element} next
 */
function patchAttributes(old, next) {
  for (const name of old.getAttributeNames()) {
    if (next.hasAttribute(name) || OWN_ATTRIBUTES.includes(name)) continue;
    old.removeAttribute(name);
    followAttribute(old, name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    old.setAttribute(name, value);
    followAttribute(old, name);
  }
}

/**
 * A control that the user has touched no longer follows its attributes by itself.
 * @param {Element} control
 * @param {string} name
 */
function followAttribute(control, name) {
  if (control.closest("[data-edited]")) return;
  if (control instanceof HTMLOptionElement && name === "selected") {
    if (control.defaultSelected) control.selected = true;
  } else if (control instanceof HTMLInputElement && name === "checked") {
    control.checked = control.defaultChecked;
  } else if (control instanceof HTMLInputElement && name === "value") {
    if (!control.matches("[type=range]:is(:focus, :active)")) control.value = control.defaultValue;
  }
}
