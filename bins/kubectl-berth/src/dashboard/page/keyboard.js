// The shortcuts. All else is a link or a control, which Tab and Enter reach.

import { link } from './route.js';
import { switchTheme } from './theme.js';

/** @type {Record<string, number>} */
const ROW_STEPS = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 };

/** @param {KeyboardEvent} event */
export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const { key, target } = event;
  if (target instanceof HTMLInputElement && key !== 'ArrowDown') {
    if (key === 'Escape' || key === 'Enter') target.blur();
    return;
  }
  if (key in ROW_STEPS && !find('aside:focus-within')) moveFocus(ROW_STEPS[key]);
  else if (/^[1-9]$/.test(key)) find(`nav a:nth-child(${key})`)?.click();
  else if (key === '/') find('input')?.focus();
  else if (key === 't') switchTheme();
  else if (key === 'Escape') closeJob();
  else return;
  // Where there is no list, the arrows scroll as usual.
  if (!key.startsWith('Arrow') || find('.work-list')) event.preventDefault();
}

/** @param {string} selector @returns {HTMLElement | null} */
function find(selector) {
  return document.querySelector(selector);
}

function closeJob() {
  find('a.row[aria-current]')?.focus();
  location.hash = link({ job: '' });
}

/** Focuses the next or the previous row, or the first one in view. @param {number} step */
function moveFocus(step) {
  const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll('a.row')]);
  const focused = rows.findIndex((row) => row === document.activeElement);
  const top = find('.work-list')?.scrollTop ?? 0;
  const next = focused < 0 ? rows.find((row) => row.offsetTop >= top) : rows[focused + step];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: 'nearest' });
}
