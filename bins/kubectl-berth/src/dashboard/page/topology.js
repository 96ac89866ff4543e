// The domains of each flavor that has a Topology, with the room that is free in them.

import { element } from './dom.js';
import { answerFor } from './feeds.js';
import { amount, byScarcity, count, number, percent } from './format.js';
import { link, parameter } from './route.js';
import { bar, choices, chosen, clipped, legend, notice, panel, whenAnswered } from './widgets.js';

/** @typedef {{name: string, nodes: number, allocatable: Record<string, string>, free: Record<string, string>, domains: Domain[]}} Domain */
/** @typedef {Domain & {topology: string, problem: ?string, levels: {nodeLabel: string, largestGang: Record<string, string>}[]}} Flavor */
/** @typedef {{path: string[], domain: Domain}} Placed A domain, with the names of its flavor and of the domains down to it. */

/** How many cards, and how many tiles in each, are drawn before the rest is folded. */
const MOST_CARDS = 48;
const MOST_TILES = 64;

export function topologyPanel() {
  const answer = answerFor('topology', 'topology');
  /** @type {Flavor[]} */
  const flavors = answer.data?.flavors ?? [];
  const resources = byScarcity(flavors.flatMap((flavor) => Object.keys(flavor.allocatable)));
  const controls = flavors.length > 0 && [choices('resource', resources), legend([['used', 'taken'], ['room', 'free']])];
  return panel('topology', 'Topology', controls, whenAnswered(answer, () => {
    if (flavors.length === 0) return notice('empty', 'No flavor has a Topology', 'Domains appear here once a ResourceFlavor has a topologyName.');
    return flavors.map((flavor) => section(flavor, chosen('resource', resources)));
  }));
}

/** A flavor, in the chosen resource if it has that. @param {Flavor} flavor @param {string} wanted */
function section(flavor, wanted) {
  const resource = wanted in flavor.allocatable ? wanted : byScarcity(Object.keys(flavor.allocatable))[0];
  const content = flavor.problem
    ? notice('failed', `Nothing can be placed in ${flavor.name}`, flavor.problem)
    : [summary(flavor, resource), cards(flavor, resource)];
  return element('div.flavor', {}, content);
}

/** @param {Flavor} flavor @param {string} resource */
function summary({ name, topology, nodes, free, allocatable, levels }, resource) {
  const figure = (/** @type {string} */ value, /** @type {string} */ meaning) =>
    element('div', {}, element('b', {}, value), clipped('faint', meaning));
  return element('div.figures', {},
    figure(name, `${count(nodes, 'node')} in Topology ${topology}`),
    figure(`${free[resource]} of ${allocatable[resource]}`, `${resource} free`),
    levels.map((level) => figure(level.largestGang[resource] ?? '0', `most free in one ${level.nodeLabel.split('/').pop()}`)));
}

/** The domains that lie so many levels below. @param {Placed} placed @param {number} levels @returns {Placed[]} */
function below({ path, domain }, levels) {
  if (levels === 0) return [{ path, domain }];
  return domain.domains.flatMap((child) => below({ path: [...path, child.name], domain: child }, levels - 1));
}

/** A card for each domain of the last level but one, with a tile for each of the last. @param {Flavor} flavor @param {string} resource */
function cards(flavor, resource) {
  const all = below({ path: [flavor.name], domain: flavor }, Math.max(0, flavor.levels.length - 1));
  const opened = all.find(({ path }) => path.join('/') === parameter('domain'));
  if (opened) {
    const back = element('a.more', { href: link({ domain: '' }) }, 'Show all domains');
    return element('div.cards.single', {}, card(opened, resource, Infinity), back);
  }
  const most = Number(parameter('domains')) || MOST_CARDS;
  const more = element('a.more', { href: link({ domains: String(most + MOST_CARDS) }) }, `${number(all.length - most)} more domains`);
  return element('div.cards', {}, all.slice(0, most).map((placed) => card(placed, resource, MOST_TILES)), all.length > most && more);
}

/** @param {Placed} placed @param {string} resource @param {number} mostTiles */
function card({ path, domain }, resource, mostTiles) {
  const [free, whole] = [domain.free[resource], domain.allocatable[resource]];
  const href = link({ domain: path.join('/') });
  const folded = domain.domains.length - mostTiles;
  return element('article.card', {},
    element('h3', {},
      element('a.clipped', { href }, path.slice(1).join(' / ') || domain.name),
      element('span.amounts', {}, `${free} free`, element('span.faint', {}, ` of ${whole}`))),
    bar([[amount(whole) - amount(free), 'used'], [amount(free), 'room']], amount(whole)),
    element('div.tiles', {}, domain.domains.slice(0, mostTiles).map((leaf) => tile(leaf, resource))),
    folded > 0 && element('a.more', { href }, `${number(folded)} more`));
}

/** @param {Domain} domain @param {string} resource */
function tile({ name, free, allocatable }, resource) {
  const [left, whole] = [amount(free[resource]), amount(allocatable[resource])];
  const title = `${name}: ${free[resource]} of ${allocatable[resource]} ${resource} free`;
  return element(`div.tile.${left > 0 ? '' : 'full'}`, { title, style: `--taken: ${percent(whole - left, whole)}` },
    element('b', {}, free[resource]), element('span.clipped', {}, name));
}
