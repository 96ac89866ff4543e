// The address of the page, as `#/view?name=value`. It holds all that is chosen on the page, so that a link shows the same.

/** @typedef {Record<string, string | null | undefined>} Changes */

function parts() {
  const [, view = '', query = ''] = location.hash.match(/^#\/([^?]*)\??(.*)$/s) ?? [];
  return { view: view || 'queues', parameters: new URLSearchParams(query) };
}

export function currentView() {
  return parts().view;
}

/** The value of a parameter, or the empty string. @param {string} name */
export function parameter(name) {
  return parts().parameters.get(name) ?? '';
}

/**
 * The present address with some parameters changed. An empty value removes one.
 * @param {Changes} changes
 * @param {string} [view]
 */
export function link(changes, view = currentView()) {
  const { parameters } = parts();
  for (const [name, value] of Object.entries(changes)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  const query = parameters.toString().replaceAll('%2F', '/');
  return `#/${view}${query && '?'}${query}`;
}
