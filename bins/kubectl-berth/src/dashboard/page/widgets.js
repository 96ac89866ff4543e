// The pieces that several views are made of.

import { element } from './dom.js';
import { percent } from './format.js';
import { link, parameter } from './route.js';

/** @typedef {import('./dom.js').Child} Child */

/** @type {Record<string, string>} */
const TONES = {
  Active: 'good', Admitted: 'good', Running: 'good', Succeeded: 'good', Admissible: 'good', Starting: 'good',
  Failed: 'bad', Unreadable: 'bad', NeverFits: 'bad', Unplaceable: 'bad', Invalid: 'bad', Unsupported: 'bad',
  QueueMissing: 'bad', QueueInactive: 'bad', NamespaceNotAllowed: 'bad', OverBudget: 'bad', PriorityClassNotFound: 'bad',
  BehindInQueue: 'plain', Finished: 'plain', Gone: 'plain', AwaitingTTL: 'plain', NoTTL: 'plain', Kept: 'plain',
};

/** A state or a reason, in the colour that goes with it. @param {string} state */
export function badge(state) {
  return element(`span.badge.${Object.hasOwn(TONES, state) ? TONES[state] : 'warning'}`, {}, state);
}

/** @param {string} name Its class. @param {string} title @param {Child} controls @param {...Child} content */
export function panel(name, title, controls, ...content) {
  const heading = element('header', {}, element('h2', {}, title), controls);
  return element(`section.panel.${name}`, { 'aria-label': title, 'data-key': `${name} ${title}` }, heading, content);
}

/** What stands in for content that is not there. @param {string} kind @param {string} title @param {...Child} detail */
export function notice(kind, title, ...detail) {
  return element(`div.notice.${kind}`, { 'data-key': kind }, element('strong', {}, title), element('p', {}, detail));
}

/**
 * The content for an answer, or else why there is none. What could not be seen is said below it.
 * @template Data
 * @param {import('./feeds.js').Answer<Data>} answer
 * @param {(data: Data) => Child} draw
 */
export function whenAnswered({ data, error, isForbidden, warnings = [] }, draw) {
  if (isForbidden) return notice('forbidden', 'Forbidden', `Your credentials do not allow this: ${error}`);
  if (error) return notice('failed', 'Not available', error);
  if (data === undefined) return notice('loading', 'Reading the cluster…');
  const summary = element('summary', {}, 'Incomplete: not everything could be read');
  const caveat = element('details.caveat', { 'data-key': 'caveat' }, summary, warnings.map((warning) => element('p', {}, warning)));
  return [draw(data), warnings.length > 0 && caveat];
}

/** The value of a parameter, if it is one of `values`. @param {string} name @param {string[]} values */
export function chosen(name, values, otherwise = values[0]) {
  return values.includes(parameter(name)) ? parameter(name) : otherwise;
}

/**
 * Links that each set a parameter to one of its values.
 * @param {string} name
 * @param {string[]} values
 * @param {{label?: (value: string) => Child, current?: string}} [options]
 */
export function choices(name, values, { label = (value) => value, current = chosen(name, values) } = {}) {
  const choice = (/** @type {string} */ value) =>
    element('a', { href: link({ [name]: value }), 'aria-current': value === current && 'true' }, label(value));
  return values.length > 0 && element('div.choices', { role: 'group', 'aria-label': name }, values.map(choice));
}

/** A bar of parts, each an amount and a class. @param {[number, string][]} parts @param {number} whole */
export function bar(parts, whole) {
  const drawn = parts.filter(([size]) => size > 0);
  const part = (/** @type {[number, string]} */ [size, kind]) => element(`i.${kind}`, { style: `width: ${percent(size, whole)}` });
  return element('span.bar', { 'aria-hidden': 'true' }, drawn.map(part));
}

/** @param {[string, string][]} entries Each a class and what it means. */
export function legend(entries) {
  return element('div.legend', {}, entries.map(([kind, text]) => element('span', {}, element(`i.${kind}`), text)));
}

/** Text on one line, which is whole in a tooltip. @param {string} classes @param {string} text */
export function clipped(classes, text, whole = text) {
  return element(`span.clipped.${classes}`, { title: whole }, text);
}
