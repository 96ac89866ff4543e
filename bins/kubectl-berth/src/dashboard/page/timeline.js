// What runs and what is expected, on an axis of time.

import { element } from './dom.js';
import { DAY, HOUR, MINUTE, clock, fromNow, moment, percent, resources, weekday } from './format.js';
import { choices, chosen, clipped, legend, panel } from './widgets.js';
import { filters, workAnswer, workList, workName } from './work-list.js';

/** @typedef {import('./work-list.js').Work} Work */
/** @typedef {{from: number, now: number, length: number, step: number}} Axis */

/** The length of each span, and the step between its ticks. @type {Record<string, [number, number]>} */
const SPANS = { '1h': [HOUR, 10 * MINUTE], '12h': [12 * HOUR, 2 * HOUR], '2d': [2 * DAY, 6 * HOUR], '8d': [8 * DAY, DAY] };
/** The part of the axis that lies in the past. */
const PAST = 1 / 6;
/** The part of the axis that must be left behind a bar for its label to go there, and not inside it. */
const LABEL_ROOM = 1 / 4;

export function timelinePanel() {
  const spans = Object.keys(SPANS);
  const current = chosen('span', spans, '12h');
  const [length, step] = SPANS[current];
  const now = Date.now();
  const axis = { from: now - length * PAST, now, length, step };
  const marks = ticks(axis);
  const label = (/** @type {number} */ time) => {
    const text = clock(time) === '00:00' ? weekday(time) : clock(time);
    return element('span.tick', { style: `left: ${position(time, axis)}` }, text);
  };
  const heading = [
    element('span.name', {}, 'Job'), element('span.queue', {}, 'Queue'), element('span.requests', {}, 'Requests'),
    element('span.track', {}, marks.filter((time) => time < axis.from + length - step / 2).map(label)),
  ];
  const grid = `--now: ${position(now, axis)}; --first-tick: ${(marks[0] - axis.from) / length}; --tick-step: ${step / length}`;
  const cells = (/** @type {Work} */ work) => [
    workName(work), clipped('queue', work.clusterQueue ?? work.localQueue ?? '–'), clipped('requests', resources(work.requests)),
    element('span.track', { style: grid }, stretch(work, axis)),
  ];
  const list = workList(workAnswer('timeline'), { heading, cells, nothing: 'No job is running or waiting' });
  const key = legend([['used', 'running'], ['expected', 'expected'], ['used.endless', 'no time limit'], ['now', 'now']]);
  return panel('timeline', 'Timeline', [choices('span', spans, { current }), key, filters()], list);
}

/** The round local times on the axis. @param {Axis} axis */
function ticks({ from, length, step }) {
  const zone = new Date(from).getTimezoneOffset() * MINUTE;
  const first = Math.ceil((from - zone) / step) * step + zone;
  return Array.from({ length: Math.round(length / step) }, (_, index) => first + index * step);
}

/** @param {number} time @param {Axis} axis */
function position(time, { from, length }) {
  return percent(time - from, length);
}

/** The bar of a job, or words in its place. @param {Work} work @param {Axis} axis */
function stretch({ stage, state, startedAt, startsBy, isStartUnknown, limitSeconds }, axis) {
  const words = (/** @type {string} */ text) => element('span.remark.clipped', {}, text);
  const begins = stage === 'running' ? startedAt : startsBy;
  if (!begins) return words(stage === 'running' ? state : `${state}: ${isStartUnknown ? 'start unknown' : 'no start time'}`);
  const [start, edge] = [Date.parse(begins), axis.from + axis.length];
  if (start >= edge) return words(`starts ${fromNow(begins)} →`);
  const end = limitSeconds === null ? Infinity : start + limitSeconds * 1000;
  const endsBy = limitSeconds === null ? null : new Date(end).toISOString();
  const title = `${stage === 'running' ? 'Since' : 'Starts by'} ${moment(begins)}, ${endsBy ? `ends by ${moment(endsBy)}` : 'no time limit'}`;
  const label = stage === 'running' ? (endsBy ? `ends ${fromNow(endsBy)}` : 'no time limit') : `starts ${fromNow(begins)}`;
  const style = `left: ${position(start, axis)}; width: ${percent(Math.min(end, edge) - Math.max(start, axis.from), axis.length)}`;
  const kind = `${stage === 'running' ? 'used' : 'expected'}.${endsBy ? '' : 'endless'}`;
  const hasRoomBehind = end < edge - axis.length * LABEL_ROOM;
  return [
    element(`span.stretch.${kind}`, { style, title }, !hasRoomBehind && clipped('', label, title)),
    hasRoomBehind && element('span.remark.clipped', { style: `left: ${position(end, axis)}`, title }, label),
  ];
}
