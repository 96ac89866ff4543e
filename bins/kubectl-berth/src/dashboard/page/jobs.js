// The jobs that wait, run or have finished.

import { element } from './dom.js';
import { age, fromNow, moment, number, resources } from './format.js';
import { badge, choices, chosen, clipped, panel } from './widgets.js';
import { filters, workAnswer, workList, workName } from './work-list.js';

/** @typedef {import('./work-list.js').Work} Work */

/** @type {Record<string, {title: string, when: string, nothing: string}>} */
const WORDS = {
  waiting: { title: 'Waiting', when: 'Starts by', nothing: 'No job is waiting' },
  running: { title: 'Running', when: 'Ends by', nothing: 'No job is running' },
  finished: { title: 'Finished', when: 'Clean-up', nothing: 'No finished job is left' },
};
const STAGES = Object.keys(WORDS);
/** The start of a message that only repeats the row's reason and queue. */
const PREAMBLE = /^[^:]+: in ClusterQueue \S+, /;

export function jobsPanel() {
  const stage = chosen('stage', STAGES);
  const answer = workAnswer(stage);
  const label = (/** @type {string} */ name) => [WORDS[name].title, answer.data && element('b', {}, number(answer.data.counts[name]))];
  const columns = {
    queue: 'Queue', place: stage === 'waiting' ? 'Place' : '', name: 'Job', requests: 'Requests', priority: 'Priority',
    age: 'Age', when: WORDS[stage].when, state: stage === 'waiting' ? 'Reason' : 'State',
  };
  const heading = Object.entries(columns).map(([name, title]) => element(`span.${name}`, {}, title));
  const list = workList(answer, { heading, cells, nothing: WORDS[stage].nothing });
  return panel('jobs', 'Jobs', [choices('stage', STAGES, { label }), filters()], list);
}

/** @param {Work} work */
function cells(work) {
  return [
    clipped('queue', work.clusterQueue ?? work.localQueue ?? '–'),
    element('span.place.faint', {}, work.place !== null && number(work.place)),
    workName(work),
    clipped('requests', resources(work.requests)),
    element('span.priority.faint', {}, work.priority),
    element('span.age.faint', {}, work.createdAt && age(work.createdAt)),
    when(work),
    element('span.state', {}, badge(work.state), clipped('message.faint', work.message.replace(PREAMBLE, ''), work.message)),
  ];
}

/** When it starts, ends or is deleted. @param {Work} work */
function when({ stage, startsBy, isStartUnknown, startedAt, limitSeconds, cleanUpAt }) {
  const endsBy = startedAt && limitSeconds !== null && new Date(Date.parse(startedAt) + limitSeconds * 1000).toISOString();
  const time = { waiting: startsBy, running: endsBy, finished: cleanUpAt }[stage];
  if (time) return element('span.when', { title: moment(time) }, fromNow(time));
  const none = { waiting: isStartUnknown ? 'unknown' : 'open', running: startedAt ? 'no limit' : '–', finished: '–' }[stage];
  return element('span.when.faint', {}, none);
}
