// A list of jobs of any length. Only the rows in view are drawn, and only those near them are fetched.

import { element } from './dom.js';
import { answerFor } from './feeds.js';
import { number } from './format.js';
import { link, parameter } from './route.js';
import { notice, whenAnswered } from './widgets.js';

/**
 * @typedef {object} Work
 * @property {string} namespace
 * @property {string} label Its kind and name, such as `job/train`.
 * @property {'waiting' | 'running' | 'finished'} stage
 * @property {string} state
 * @property {string} message
 * @property {?string} localQueue
 * @property {?string} clusterQueue
 * @property {?number} place
 * @property {?number} priority
 * @property {Record<string, string>} requests
 * @property {?string} createdAt
 * @property {?string} startedAt
 * @property {?string} startsBy
 * @property {boolean} isStartUnknown
 * @property {?number} limitSeconds How long it may run from its start.
 * @property {?string} cleanUpAt
 */
/** @typedef {{counts: Record<string, number>, total: number, offset: number, rows: Work[]}} WorkPage */
/** @typedef {import('./dom.js').Child} Child */

/** The height of a row in pixels, which the style sheet is told. */
export const ROW_HEIGHT = 30;
/** The rows that are drawn beyond each edge, so that the next one can take the focus. */
const SPARE_ROWS = 6;
/** Rows are fetched from a multiple of this, so that most scrolling needs no request. */
const FETCH_STEP = 50;

/** The indexes of the first row to draw and of the one after the last. */
function rowsInView() {
  const top = Math.floor((document.querySelector('.work-list')?.scrollTop ?? 0) / ROW_HEIGHT);
  return [Math.max(0, top - SPARE_ROWS), top + Math.ceil(innerHeight / ROW_HEIGHT) + SPARE_ROWS];
}

/**
 * The jobs near the rows in view.
 * @param {string} selection One of the stages, or `timeline`.
 * @returns {import('./feeds.js').Answer<WorkPage>}
 */
export function workAnswer(selection) {
  const [first, end] = rowsInView();
  const offset = Math.max(0, Math.floor(first / FETCH_STEP) - 1) * FETCH_STEP;
  const limit = (Math.ceil((end - first) / FETCH_STEP) + 3) * FETCH_STEP;
  const filter = { selection, queue: parameter('queue'), search: parameter('search') };
  return answerFor(`work ${selection}`, 'work', { ...filter, offset: String(offset), limit: String(limit) });
}

/** The controls that narrow the list. */
export function filters() {
  const queue = parameter('queue');
  const search = { type: 'search', name: 'search', placeholder: 'Filter by name or reason', 'aria-label': 'Filter', 'aria-keyshortcuts': '/' };
  return [
    queue && element('a.chip', { href: link({ queue: '' }), title: 'Show all queues', 'data-key': 'queue' }, `ClusterQueue ${queue} ×`),
    element('input', { ...search, value: parameter('search'), autocomplete: 'off', spellcheck: 'false', 'data-key': 'search' }),
  ];
}

/**
 * @param {import('./feeds.js').Answer<WorkPage>} answer
 * @param {{heading: Child, cells: (work: Work) => Child, nothing: string}} layout `nothing` says that the list is empty.
 */
export function workList(answer, { heading, cells, nothing }) {
  return whenAnswered(answer, ({ total, offset, rows }) => {
    if (total === 0) {
      if (answer.warnings?.length) return notice('empty', 'No such job could be seen', 'There may be some in what could not be read.');
      const isNarrowed = parameter('queue') || parameter('search');
      const reset = element('a', { href: link({ queue: '', search: '' }) }, 'Remove the filter');
      return isNarrowed ? notice('empty', 'No job matches', reset) : notice('empty', nothing, 'This page follows the cluster as it changes.');
    }
    const [first, end] = rowsInView();
    const opened = parameter('job');
    const row = (/** @type {Work} */ work, /** @type {number} */ nth) => {
      const [index, job] = [offset + nth, `${work.namespace}/${work.label}`];
      const place = { style: `top: ${index * ROW_HEIGHT}px`, 'data-key': index, 'aria-current': job === opened && 'true' };
      return index >= first && index < end && element('a.row', { href: link({ job }), ...place }, cells(work));
    };
    const list = { 'data-key': 'list', style: `--row-height: ${ROW_HEIGHT}px`, role: 'group', 'aria-label': `${number(total)} jobs` };
    return element('div.work-list', list,
      element('div.row.heading', {}, heading),
      element('div.rows', { style: `height: ${total * ROW_HEIGHT}px`, 'data-total': total }, rows.map(row)));
  });
}

/** A job's name, after its namespace. @param {Work} work */
export function workName({ namespace, label }) {
  return element('span.name.clipped', { title: `${namespace}/${label}` }, element('span.faint', {}, `${namespace} `), label);
}
