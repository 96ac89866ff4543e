// The Budgets, each with how its hours have gone in the present period.

import { element } from './dom.js';
import { answerFor } from './feeds.js';
import { DAY, number } from './format.js';
import { daysFrom, hoursByDay, unitOf, usageAnswer } from './usage.js';
import { bar, clipped, notice, panel, whenAnswered } from './widgets.js';

/**
 * @typedef {{name: string, clusterQueue: ?string, localQueue: ?string, namespace?: ?string, resource: string, flavor: ?string,
 *   period: string, whenExhausted: string, hours: string, usedHours: string, problem?: string}} Budget
 */
/** @typedef {import('./usage.js').Report} Report */

/** The size of a curve, in its own coordinates. */
const [WIDTH, HEIGHT] = [300, 60];

export function budgetsPanel() {
  const report = usageAnswer().data;
  const answer = answerFor('quota', 'quota');
  const nothing = answer.warnings?.length ? 'No Budget could be seen' : 'No Budgets';
  return panel('budgets', 'Budgets', null, whenAnswered(answer, (/** @type {{budgets: Budget[]}} */ { budgets }) =>
    budgets.length
      ? element('div.cards', {}, budgets.map((budget) => card(budget, report)))
      : notice('empty', nothing, 'A Budget limits the hours of a resource that may be used in a period.')));
}

/** @param {Budget} budget @param {Report | undefined} report */
function card(budget, report) {
  const unit = unitOf(budget.resource);
  const [used, limit] = [budget.usedHours, budget.hours].map((hours) => Number(hours) / unit.size);
  const isSpent = used >= limit;
  const covered = budget.clusterQueue ?? budget.localQueue ?? `namespace ${budget.namespace}`;
  return element(`article.card.${isSpent ? 'spent' : ''}`, {},
    element('h3', {},
      clipped('', budget.name),
      element('span.amounts', {}, number(used), element('span.faint', {}, ` of ${number(limit)} ${unit.name}`))),
    bar([[Math.min(used, limit), isSpent ? 'exhausted' : 'used']], limit),
    clipped('faint', `${budget.resource}${budget.flavor ? ` of ${budget.flavor}` : ''} in ${covered}`),
    report && curve(budget, report, limit),
    budget.problem
      ? element('span.problem', {}, budget.problem)
      : element('span.faint', {}, `${budget.period} · ${isSpent ? 'exhausted' : `${number(limit - used)} left`} · then ${budget.whenExhausted}`));
}

/** The days of the period that `today` is in. A day or all time has no curve. @param {string} period @param {Date} today */
function daysOfPeriod(period, today) {
  const [year, month] = [today.getUTCFullYear(), today.getUTCMonth()];
  if (period === 'Week') return daysFrom(+today - ((today.getUTCDay() + 6) % 7) * DAY, 7);
  return period === 'Month' ? daysFrom(Date.UTC(year, month), new Date(Date.UTC(year, month + 1, 0)).getUTCDate()) : [];
}

/** The hours used so far on each day, beside an even pace. @param {Budget} budget @param {Report} report @param {number} limit */
function curve(budget, { rows, until }, limit) {
  const days = daysOfPeriod(budget.period, new Date(until));
  const covered = rows.filter((row) =>
    row.resource === budget.resource &&
    (budget.flavor ?? row.flavor) === row.flavor &&
    (budget.clusterQueue ?? row.clusterQueue) === row.clusterQueue &&
    (budget.namespace ?? row.namespace) === row.namespace &&
    (!budget.localQueue || budget.localQueue === `${row.namespace}/${row.localQueue}`));
  let total = 0;
  const totals = [0, ...hoursByDay(covered, days.filter((day) => day <= until)).map((hours) => (total += hours))];
  // With only some namespaces in view, the rows are a part of what a ClusterQueue has used.
  const isPartial = Boolean(budget.clusterQueue) && Boolean(answerFor('status', 'status').data?.namespace);
  if (days.length === 0 || isPartial) return null;
  const height = (/** @type {number} */ hours) => HEIGHT * (1 - hours / (Math.max(limit, total) || 1));
  const points = totals.map((hours, day) => `${(WIDTH * day) / days.length},${height(hours)}`).join(' ');
  const description = `Hours used since ${days[0]}, beside an even pace`;
  return element('div.curve', { title: description },
    element('svg', { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': description },
      element('polygon', { points: `${points} ${(WIDTH * (totals.length - 1)) / days.length},${HEIGHT}` }),
      element('line', { x1: 0, y1: HEIGHT, x2: WIDTH, y2: height(limit) }),
      element('polyline', { points })));
}
