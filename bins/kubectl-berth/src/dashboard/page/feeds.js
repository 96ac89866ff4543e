// Keeps the answers that the page shows current. It asks the plugin, which answers from memory, and only while the page is visible.

import { token } from './token.js';

/**
 * @template Data
 * @typedef {{data?: Data, error?: string, isForbidden?: boolean, warnings?: string[]}} Answer
 * It has neither `data` nor `error` until it has been worked out.
 */
/** @typedef {{path: string, version: string, answer: Answer<any>, request?: AbortController}} Feed */

const INTERVAL_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 10_000;

/** @type {Map<string, Feed>} */
const feeds = new Map();
/** @type {Set<string>} */
const used = new Set();
/** @type {'connected' | 'unreachable' | 'unauthorized'} */
let connection = 'connected';
let onChange = () => {};

export function connectionState() {
  return connection;
}

/**
 * The latest answer for a part of the page. When its parameters change, the earlier answer stays until the new one is there.
 * @param {string} part
 * @param {string} topic
 * @param {Record<string, string>} [parameters]
 * @returns {Answer<any>}
 */
export function answerFor(part, topic, parameters = {}) {
  const path = `/api/${topic}?${new URLSearchParams(parameters)}`;
  const earlier = feeds.get(part);
  used.add(part);
  if (earlier?.path === path) return earlier.answer;
  earlier?.request?.abort();
  const feed = { path, version: '"none"', answer: earlier?.answer ?? {} };
  feeds.set(part, feed);
  refresh(feed);
  return feed.answer;
}

/** Stops asking for whatever has not been used since the last call. */
export function dropUnusedFeeds() {
  for (const part of feeds.keys()) {
    if (!used.has(part)) feeds.delete(part);
  }
  used.clear();
}

/** @param {() => void} listener It is called when an answer or the connection has changed. */
export function followFeeds(listener) {
  onChange = listener;
  const refreshAll = () => document.hidden || feeds.forEach(refresh);
  setInterval(refreshAll, INTERVAL_MILLISECONDS);
  document.addEventListener('visibilitychange', refreshAll);
}

/** @param {Feed} feed */
async function refresh(feed) {
  if (feed.request) return;
  const request = (feed.request = new AbortController());
  const before = { connection, version: feed.version };
  try {
    const response = await fetch(feed.path, {
      headers: { Authorization: `Bearer ${token()}`, 'If-None-Match': feed.version },
      signal: AbortSignal.any([request.signal, AbortSignal.timeout(TIMEOUT_MILLISECONDS)]),
    });
    connection = response.status === 401 ? 'unauthorized' : 'connected';
    if (response.status === 200) {
      feed.answer = await response.json();
      feed.version = response.headers.get('ETag') ?? '';
    } else if (response.status === 400) {
      feed.answer = { error: await response.text() };
      feed.version = '"refused"';
    }
  } catch {
    if (!request.signal.aborted) connection = 'unreachable';
  }
  feed.request = undefined;
  if (connection !== before.connection || feed.version !== before.version) onChange();
}
