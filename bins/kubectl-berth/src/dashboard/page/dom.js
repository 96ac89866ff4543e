// Builds elements, and brings the document up to date with them. A string only ever becomes a text node.

/** @typedef {Node | string | number | false | null | undefined | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const SVG_NAMESPACE = 'http://www.w3.org/2000/svg';
const SVG_TAGS = new Set(['svg', 'polyline', 'polygon', 'line']);

/**
 * An element. `selector` is its tag and classes, as in `div.row.faint`. An attribute that is false or missing is left out.
 * @param {string} selector
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split('.');
  const made = SVG_TAGS.has(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) setAttribute(made, name, String(value));
  }
  for (const child of nodes(children)) made.append(child);
  return made;
}

/**
 * Changes the children of `parent` to be like `children`. Nodes are kept where they can be, and with them the focus, the
 * selection and the scroll position. Those with a `data-key` are only kept for the same key.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) {
    if (keyOf(old) !== null && !keys.has(keyOf(old))) old.remove();
  }
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (old?.nodeName === next.nodeName && keyOf(old) === keyOf(next)) update(old, next);
    else parent.insertBefore(next, old ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Node} old @param {Node} next */
function update(old, next) {
  if (!(old instanceof Element && next instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a `details` is open is the reader's choice.
    if (!next.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  if (old instanceof HTMLInputElement && old !== document.activeElement) old.value = old.defaultValue;
  patch(old, [...next.childNodes]);
}

/** @param {Element} target @param {string} name @param {string} value */
function setAttribute(target, name, value) {
  // The Content-Security-Policy refuses the attribute `style`, but not the property.
  if (name === 'style') /** @type {HTMLElement} */ (target).style.cssText = value;
  else target.setAttribute(name, value);
}

/** @param {unknown} value */
function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodes(child);
    if (!isPresent(child) || child === '') return [];
    return [child instanceof Node ? child : document.createTextNode(String(child))];
  });
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute('data-key') : null;
}
