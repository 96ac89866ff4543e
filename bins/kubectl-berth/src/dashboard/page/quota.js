// The cohort tree, with what each queue uses, borrows and lends.

import { element } from './dom.js';
import { answerFor } from './feeds.js';
import { amount, byScarcity, number } from './format.js';
import { link, parameter } from './route.js';
import { bar, choices, chosen, clipped, legend, notice, panel, whenAnswered } from './widgets.js';

/** @typedef {{flavor: string, resource: string, nominal: string, used: string, borrowed: string, lent: string}} Quota */
/**
 * @typedef {{kind: string, name: string, problem: ?string, pendingWorkloads: number, reservingWorkloads: number,
 *   resources: Quota[], members: QuotaNode[]}} QuotaNode
 */
/** @typedef {{node: QuotaNode, depth: number}} Line */

export function quotaPanel() {
  const answer = answerFor('quota', 'quota');
  const lines = flattened(answer.data?.roots ?? [], 0);
  const quotas = lines.flatMap(({ node }) => node.resources);
  const resources = byScarcity(quotas.map((quota) => quota.resource));
  const resource = chosen('resource', resources);
  const flavors = [...new Set(quotas.filter((quota) => quota.resource === resource).map((quota) => quota.flavor))];
  const key = legend([['used', 'used'], ['borrowed', 'borrowed'], ['lent', 'lent'], ['free', 'free']]);
  const draw = () =>
    lines.length ? table(lines, resource, flavors) : notice('empty', 'No ClusterQueues', 'Queues appear here once they are created.');
  return panel('quota', 'Quota', [choices('resource', resources), lines.length > 0 && key], whenAnswered(answer, draw));
}

/** @param {QuotaNode[]} nodes @param {number} depth @returns {Line[]} */
function flattened(nodes, depth) {
  return nodes.flatMap((node) => [{ node, depth }, ...flattened(node.members, depth + 1)]);
}

/** @param {Line[]} lines @param {string} resource @param {string[]} flavors */
function table(lines, resource, flavors) {
  const head = element('tr', {},
    element('th', {}, 'Cohort or queue'),
    element('th.figure', {}, 'Holding'),
    element('th.figure', {}, 'Pending'),
    flavors.map((flavor) => element('th.flavor', {}, flavor)));
  const body = element('tbody', {}, lines.map((line) => row(line, resource, flavors)));
  return element('div.scrolls', {}, element('table', {}, element('thead', {}, head), body));
}

/** @param {Line} line @param {string} resource @param {string[]} flavors */
function row({ node, depth }, resource, flavors) {
  const isCohort = node.kind === 'Cohort';
  const isChosen = !isCohort && parameter('queue') === node.name;
  const name = isCohort ? node.name : element('a', { href: link({ queue: isChosen ? '' : node.name }) }, node.name);
  const figure = (/** @type {number} */ value) => element(`td.figure.${value ? '' : 'faint'}`, {}, number(value));
  const quotaIn = (/** @type {string} */ flavor) => node.resources.find((it) => it.flavor === flavor && it.resource === resource);
  return element(`tr.${isCohort ? 'cohort' : 'queue'}.${isChosen ? 'chosen' : ''}`, {},
    element(`th.${depth ? 'member' : ''}`, { scope: 'row', style: `--depth: ${depth}` }, name, node.problem && clipped('problem', node.problem)),
    figure(node.reservingWorkloads),
    figure(node.pendingWorkloads),
    flavors.map(quotaIn).map((quota) => element('td.flavor', {}, quota && gauge(quota))));
}

/** @param {Quota} quota */
function gauge(quota) {
  const [nominal, used, borrowed, lent] = [quota.nominal, quota.used, quota.borrowed, quota.lent].map(amount);
  const own = Math.min(used, nominal);
  const beyond = Math.max(used - own, borrowed);
  return element('div.gauge', {},
    bar([[own, 'used'], [beyond, 'borrowed'], [Math.min(lent, nominal - own), 'lent']], Math.max(nominal, own + beyond)),
    element('span.amounts', {}, quota.used, element('span.faint', {}, ` / ${quota.nominal}`)),
    element(`span.exchange.${borrowed ? 'borrows' : 'faint'}`, {}, borrowed ? `borrows ${quota.borrowed}` : lent > 0 && `lends ${quota.lent}`));
}
