// One job beside the view: what `why` and `tree` say of it.

import { element } from './dom.js';
import { answerFor } from './feeds.js';
import { fromNow, moment, number, resources } from './format.js';
import { link } from './route.js';
import { badge, clipped, whenAnswered } from './widgets.js';

/** @typedef {import('./dom.js').Child} Child */
/**
 * @typedef {{kind?: string, namespace: string, name?: string, workload?: string, clusterQueue: ?string,
 *   resources: Record<string, string>}} Holder
 */
/**
 * @typedef {{kind: string, name: string, phase: string, outcome: ?string, message: string, declared: ?number,
 *   observed: ?Record<string, number>, children: TreeNode[]}} TreeNode
 */

/** How many entries of a list, and how many children of an object, are shown before the rest is counted. */
const MOST_LISTED = 6;
const MOST_CHILDREN = 12;

/** @param {string} job Its namespace, kind and name, as in `team/job/train`. */
export function jobDrawer(job) {
  const [namespace, ...label] = job.split('/');
  const answer = (/** @type {string} */ topic) => answerFor(`${topic} ${job}`, topic, { job });
  return element('aside', { 'aria-label': `Details of ${job}`, 'data-key': `job ${job}`, tabindex: 0 },
    element('header', {},
      element('h2', {}, element('span.faint', {}, `${namespace} `), label.join('/')),
      element('a.button', { href: link({ job: '' }), 'aria-keyshortcuts': 'Escape' }, 'Close')),
    element('section.why', {}, whenAnswered(answer('why'), explanation)),
    element('section.tree', {}, element('h3', {}, 'Tree'), whenAnswered(answer('tree'), (root) => element('ul', {}, branch(root)))));
}

/** @param {any} why What `kubectl berth why -o json` prints. */
function explanation(why) {
  const fact = (/** @type {[string, Child[]]} */ [name, lines]) => {
    const shown = lines.filter(Boolean);
    const rest = shown.splice(MOST_LISTED);
    if (rest.length) shown.push(`and ${number(rest.length)} more`);
    return shown.length > 0 && [element('dt', {}, name), element('dd', {}, shown.map((line) => element('div', {}, line)))];
  };
  const advice = why.advice.map((/** @type {string} */ line) => element('li', {}, line));
  return [
    badge(why.reason),
    element('p.message', {}, why.message),
    element('dl', {}, Object.entries(facts(why)).map(fact)),
    advice.length > 0 && [element('h3', {}, 'What you can do'), element('ul.advice', {}, advice)],
  ];
}

/** @param {any} why @returns {Record<string, Child[]>} */
function facts({ place, startsBy, closest = [], cleanUp, lastStop, restarts, jobNames = {}, ...why }) {
  const each = (/** @type {any[]} */ list, /** @type {(item: any) => Child} */ line) => list.map(line);
  const others = why.otherNamespaces;
  const holders = (/** @type {Holder[]} */ list, /** @type {Total | null | undefined} */ rest) => [
    ...list.map((it) => holder(it, jobNames)),
    ...(rest ? [total(rest)] : []),
  ];
  const assumptions = why.startAssumes.length > 0 && element('span.faint.small', {}, `If ${why.startAssumes.join('; ')}`);
  return {
    Queue: [why.localQueue && `${why.localQueue}${place ? `, place ${place.position} of ${place.waiting} in ${place.clusterQueue}` : ''}`],
    'Starts by': startsBy ? [`${moment(startsBy)} (${fromNow(startsBy)})`, assumptions] : [why.noStartTime && `Unknown: ${why.noStartTime}`],
    'No limit': holders(why.withoutLimit, others?.withoutLimit),
    'Short by': each(why.shortfalls, (it) => `${it.missing} of ${it.needs} ${it.resource} of flavor ${it.flavor}`),
    'Held by': holders(why.holders, others?.holders),
    Closest: each(closest, (it) => `${[it.domain].flat().join('/') || 'All'} of ${it.flavor} has room for ${it.podsHeld} pods, ${it.podsMissing} too few`),
    'In the way': closest.flatMap((/** @type {any} */ it, /** @type {number} */ at) => holders(it.inTheWay, others?.inTheWay[at])),
    Preempts: holders(why.victims, others?.victims),
    'Last stop': [lastStop && `${lastStop.at ? `${moment(lastStop.at)}: ` : ''}${lastStop.message}`],
    Restarts: [restarts && [restarts.count, restarts.cause].filter(Boolean).join('. The last: ')],
    'Clean-up': [cleanUp?.at && `${moment(cleanUp.at)} (${fromNow(cleanUp.at)})`],
    Events: each(why.lastEvents, (event) => `${event.reason}: ${event.message}`),
    Workload: [why.workload],
  };
}

/**
 * A Workload or a pod, with what it holds. A tenant is told of other namespaces only as totals, which have no name.
 * @param {Holder} holder
 * @param {Record<string, string>} jobNames The job of each Workload, which its namespace may follow.
 */
function holder({ kind, namespace, name, workload = name, clusterQueue, resources: held }, jobNames) {
  const label = kind === 'Pod' ? `pod/${name}` : (jobNames[`${namespace}/${workload}`]?.split(' ')[0] ?? `workload/${workload}`);
  const title = namespace && workload
    ? element('a.clipped', { href: link({ job: `${namespace}/${label}` }) }, element('span.faint', {}, `${namespace} `), label)
    : element('span.clipped', {}, 'Other namespaces');
  return element('div.holder', { title: clusterQueue && `In ClusterQueue ${clusterQueue}` }, title, clipped('faint', resources(held)));
}

/** @param {TreeNode} node @returns {boolean} */
function containsFailure(node) {
  return node.outcome === 'Failed' || node.children.some(containsFailure);
}

/** @param {TreeNode} node @returns {Child} */
function branch({ kind, name, phase, outcome, message, declared, observed, children }) {
  const counts = Object.entries(observed ?? {}).filter(([, members]) => members > 0).map(([state, members]) => `${members} ${state}`);
  const members = declared === null ? '' : [`${declared} declared`, ...(observed ? counts : ['unreported'])].join(', ');
  const rank = (/** @type {TreeNode} */ child) => (child.kind === 'Workload' ? 0 : containsFailure(child) ? 1 : 2);
  const shown = children.toSorted((one, other) => rank(one) - rank(other));
  const folded = shown.splice(MOST_CHILDREN).length;
  return element('li', {},
    element('div.object', {},
      element('span.faint', {}, kind), clipped('', name), badge(outcome && outcome !== 'Undetermined' ? outcome : phase)),
    members && element('div.faint', {}, members),
    outcome === 'Failed' && message && element('div.problem', {}, message),
    shown.length > 0 && element('ul', {}, shown.map(branch), folded > 0 && element('li.faint', {}, `${number(folded)} more`)));
}

/** @typedef {{count: number, resources: Record<string, string>}} Total */

/**
 * The work of other namespaces, which a tenant sees only as a sum.
 * @param {Total} sum
 */
function total({ count, resources }) {
  const held = Object.entries(resources).map(([resource, amount]) => `${amount} ${resource}`);
  return `${count} in ${count === 1 ? 'another namespace' : 'other namespaces'}: ${held.join(', ')}`;
}
