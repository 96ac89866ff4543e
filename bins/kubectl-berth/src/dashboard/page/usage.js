// The hours that were used on each day.

import { element } from './dom.js';
import { answerFor } from './feeds.js';
import { DAY, byScarcity, moment, number, percent } from './format.js';
import { bar, choices, chosen, clipped, notice, panel, whenAnswered } from './widgets.js';

/**
 * @typedef {{clusterQueue: string, namespace: string, localQueue: string, flavor: string, resource: string, estimated: boolean,
 *   periods: {period: string, resourceSeconds: string}[]}} UsageRow
 */
/** @typedef {{until: string, bookedThrough: ?string, rows: UsageRow[]}} Report */
/** @typedef {{name: string, hours: number[], total: number, isEstimated: boolean}} Series */

/** @type {Record<string, string>} */
const DIMENSIONS = { namespace: 'Namespace', clusterQueue: 'ClusterQueue', flavor: 'Flavor' };
const RANGES = ['7', '14', '30'];
/** The number of colours. Smaller series share one more. */
const MOST_SERIES = 6;
const GRID_LINES = 4;

/** @returns {import('./feeds.js').Answer<Report>} */
export function usageAnswer() {
  return answerFor('usage', 'usage');
}

/** What one hour of a resource is in the page's unit, which is Gi for bytes. @param {string} resource */
export function unitOf(resource) {
  const isBytes = /^(memory|ephemeral-storage|hugepages-.*)$/.test(resource);
  return isBytes ? { size: 2 ** 30, name: 'Gi-hours' } : { size: 1, name: 'hours' };
}

/** So many UTC days from `first`, as in `2026-01-31`. @param {number} first @param {number} length */
export function daysFrom(first, length) {
  return Array.from({ length }, (_, index) => new Date(first + index * DAY).toISOString().slice(0, 10));
}

/** The hours that rows of one resource add up to on each day. @param {UsageRow[]} rows @param {string[]} days */
export function hoursByDay(rows, days) {
  const hours = new Map(days.map((day) => [day, 0]));
  for (const { resource, periods } of rows) {
    for (const { period, resourceSeconds } of periods) {
      const before = hours.get(period);
      if (before !== undefined) hours.set(period, before + Number(resourceSeconds) / 3600 / unitOf(resource).size);
    }
  }
  return [...hours.values()];
}

export function usagePanel() {
  const answer = usageAnswer();
  const resources = byScarcity(answer.data?.rows.map((row) => row.resource) ?? []);
  const range = chosen('days', RANGES, '30');
  const controls = resources.length > 0 && [
    choices('resource', resources),
    choices('by', Object.keys(DIMENSIONS), { label: (name) => DIMENSIONS[name] }),
    choices('days', RANGES, { label: (days) => `${days} days`, current: range }),
  ];
  return panel('usage', 'Usage', controls, whenAnswered(answer, ({ rows, until, bookedThrough }) => {
    if (rows.length === 0) return notice('empty', 'No usage is recorded', 'It is booked while jobs hold quota.');
    const resource = chosen('resource', resources);
    const days = daysFrom(Date.parse(until) - (Number(range) - 1) * DAY, Number(range));
    const own = rows.filter((row) => row.resource === resource);
    const series = seriesOf(own, chosen('by', Object.keys(DIMENSIONS)), days);
    const merged = own.flatMap((row) => row.periods).find(({ period }) => period === days[0].slice(0, 7));
    const notes = [
      `${resource} in ${unitOf(resource).name} for each UTC day`,
      bookedThrough && `booked through ${moment(bookedThrough)}`,
      series.some((it) => it.isEstimated) && '~ includes estimates',
      merged && `${merged.period} is stored as one total, and is left out`,
    ];
    return [element('div.history', {}, chart(series, days), totals(series)), element('p.note', {}, notes.filter(Boolean).join(' · '))];
  }));
}

/** @param {number[]} values */
function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** The largest users first, and the rest as one. @param {UsageRow[]} rows @param {string} dimension @param {string[]} days */
function seriesOf(rows, dimension, days) {
  const series = (/** @type {string} */ name, /** @type {UsageRow[]} */ own) => {
    const hours = hoursByDay(own, days);
    return { name, own, hours, total: sum(hours), isEstimated: own.some((row) => row.estimated) };
  };
  const groups = Map.groupBy(rows, (row) => String(row[/** @type {keyof UsageRow} */ (dimension)] ?? '–'));
  const all = [...groups].map(([name, own]) => series(name, own)).sort((one, other) => other.total - one.total);
  const rest = all.splice(MOST_SERIES);
  return rest.length ? [...all, series(`${rest.length} more`, rest.flatMap((it) => it.own))] : all;
}

/** @param {Series[]} series @param {string[]} days */
function chart(series, days) {
  const highest = Math.max(...days.map((_, day) => sum(series.map((it) => it.hours[day])))) || 1;
  const magnitude = 10 ** Math.floor(Math.log10(highest / GRID_LINES));
  const step = magnitude * ([1, 2, 3, 5].find((times) => times * magnitude * GRID_LINES >= highest) ?? 10);
  const top = step * GRID_LINES;
  const level = (/** @type {unknown} */ _, /** @type {number} */ index) =>
    element('div.level', { style: `bottom: ${percent(index, GRID_LINES)}` }, element('span', {}, number(index * step)));
  const column = (/** @type {string} */ day, /** @type {number} */ index) => {
    const title = [day, ...series.map((it) => `${it.name}: ${number(it.hours[index])}`)].join('\n');
    const isLabelled = (days.length - 1 - index) % Math.ceil(days.length / 7) === 0;
    return element('div.day', { title },
      series.map((it, colour) => element(`i.series-${colour}`, { style: `height: ${percent(it.hours[index], top)}` })),
      isLabelled && element('span', {}, day.slice(5)));
  };
  return element('div.chart', { role: 'img', 'aria-label': 'Hours used on each day' },
    Array.from({ length: GRID_LINES + 1 }, level), days.map(column));
}

/** @param {Series[]} series */
function totals(series) {
  const whole = sum(series.map((it) => it.total));
  return element('div.totals', {},
    series.map(({ name, total, isEstimated }, colour) => element('div', {},
      clipped('', name), element('span.amounts', {}, `${isEstimated ? '~' : ''}${number(total)}`), bar([[total, `series-${colour}`]], whole))),
    element('div.total', {}, element('span', {}, 'Total'), element('span.amounts', {}, number(whole))));
}
