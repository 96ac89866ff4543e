// The frame of the page. It is drawn anew from the address and the latest answers whenever either changes.

import { budgetsPanel } from './budgets.js';
import { element, patch } from './dom.js';
import { answerFor, connectionState, dropUnusedFeeds, followFeeds } from './feeds.js';
import { jobDrawer } from './job.js';
import { jobsPanel } from './jobs.js';
import { onKey } from './keyboard.js';
import { quotaPanel } from './quota.js';
import { currentView, link, parameter } from './route.js';
import { applyTheme, switchTheme } from './theme.js';
import { timelinePanel } from './timeline.js';
import { takeTokenFromAddress } from './token.js';
import { topologyPanel } from './topology.js';
import { usagePanel } from './usage.js';
import { notice } from './widgets.js';

/** @typedef {{user: string, namespace: string, outage: ?string}} Status */

const VIEWS = [
  { name: 'queues', title: 'Queues', panels: [quotaPanel, jobsPanel] },
  { name: 'timeline', title: 'Timeline', panels: [timelinePanel] },
  { name: 'topology', title: 'Topology', panels: [topologyPanel] },
  { name: 'usage', title: 'Usage', panels: [usagePanel, budgetsPanel] },
];
/** How often ages and the timeline move on while nothing else changes. */
const CLOCK_MILLISECONDS = 5000;

function draw() {
  /** @type {Status | undefined} */
  const status = answerFor('status', 'status').data;
  const view = VIEWS.find(({ name }) => name === currentView()) ?? VIEWS[0];
  const [job, outage] = [parameter('job'), outageOf(status)];
  const content = connectionState() === 'unauthorized'
    ? notice('forbidden', 'This page needs the token of the present run', 'Open the address that kubectl berth dashboard printed, and then this link again.')
    : [element(`main.${view.name}`, { 'data-key': view.name }, view.panels.map((panel) => panel())), job && jobDrawer(job)];
  document.title = [job, view.title, 'berth'].filter(Boolean).join(' · ');
  patch(document.body, [
    masthead(view.name, status, outage),
    outage && element('div.outage', { role: 'alert', 'data-key': 'outage' }, element('b', {}, 'Disconnected. '), outage),
    element(`div.content.${outage ? 'stale' : ''}`, { 'data-key': 'content' }, content),
  ]);
  dropUnusedFeeds();
}

/** Why the page may be out of date. @param {Status | undefined} status */
function outageOf(status) {
  if (connectionState() === 'unreachable') return 'kubectl berth dashboard does not answer. This is the last that it said.';
  return connectionState() === 'connected' && status?.outage ? `This may be out of date, as ${status.outage}` : '';
}

/** @param {string} current @param {Status | undefined} status @param {string} outage */
function masthead(current, status, outage) {
  const tab = (/** @type {{name: string, title: string}} */ { name, title }, /** @type {number} */ index) =>
    element('a', { href: link({}, name), 'aria-current': name === current && 'page', 'aria-keyshortcuts': index + 1 }, title);
  const isLive = status && !outage && connectionState() === 'connected';
  return element('header.masthead', { 'data-key': 'masthead' },
    element('h1', {}, element('img', { src: '/icon.svg', alt: '' }), 'berth'),
    element('nav', {}, VIEWS.map(tab)),
    element('span.scope.clipped', {},
      status && [status.namespace ? `Namespace ${status.namespace}` : 'All namespaces', status.user && element('span.faint', {}, ` as ${status.user}`)]),
    element(`span.pulse.${isLive ? 'live' : ''}`, { role: 'status' }, isLive ? 'Live' : 'Not live'),
    element('button.button', { name: 'theme', title: 'Switch between light and dark', 'aria-keyshortcuts': 't' }, 'Theme'));
}

let isDrawDue = false;

function drawSoon() {
  if (isDrawDue) return;
  isDrawDue = true;
  requestAnimationFrame(() => {
    isDrawDue = false;
    draw();
  });
}

let shownList = '';

function onAddressChange() {
  takeTokenFromAddress();
  const list = ['stage', 'queue', 'search'].map(parameter).join(' ');
  if (list !== shownList) document.querySelector('.work-list')?.scrollTo(0, 0);
  shownList = list;
  drawSoon();
}

addEventListener('hashchange', onAddressChange);
addEventListener('resize', drawSoon);
addEventListener('scroll', ({ target }) => target instanceof Element && target.matches('.work-list') && drawSoon(), { capture: true });
addEventListener('keydown', onKey);
addEventListener('click', ({ target }) => target instanceof HTMLButtonElement && target.name === 'theme' && switchTheme());
addEventListener('input', ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, '', link({ [target.name]: target.value }));
  onAddressChange();
});
setInterval(drawSoon, CLOCK_MILLISECONDS);
applyTheme();
followFeeds(drawSoon);
onAddressChange();
