// The token of this run. It arrives in the fragment of the printed address, which a browser sends to no server.

const STORAGE_KEY = 'token';

/** Moves the token from the address to this origin's storage, so that no link that is copied afterwards has it. */
export function takeTokenFromAddress() {
  const given = location.hash.match(/^#token=(\w+)$/)?.[1];
  if (!given) return;
  localStorage.setItem(STORAGE_KEY, given);
  history.replaceState(null, '', '/#/queues');
}

export function token() {
  return localStorage.getItem(STORAGE_KEY) ?? '';
}
