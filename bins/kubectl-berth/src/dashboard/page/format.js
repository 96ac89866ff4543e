// Times, quantities and counts as text.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @type {Record<string, number>} */
const SUFFIXES = {
  n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18,
  Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40, Pi: 2 ** 50, Ei: 2 ** 60,
};
const NUMBERS = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });
const LARGE_NUMBERS = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const SMALL_NUMBERS = new Intl.NumberFormat('en', { maximumSignificantDigits: 2 });
const CLOCK = new Intl.DateTimeFormat('en-GB', { hour: '2-digit', minute: '2-digit' });
const WEEKDAY = new Intl.DateTimeFormat('en-GB', { weekday: 'short', day: 'numeric' });

/** A Kubernetes quantity as a number, which is exact enough to draw with. @param {string | undefined} quantity */
export function amount(quantity = '0') {
  const [, digits, suffix] = quantity.match(/^(.*?)([a-zA-Z]*)$/) ?? [];
  return Number(digits) * (SUFFIXES[suffix] ?? 1) || 0;
}

/** @param {number} value */
export function number(value) {
  return (value < 1 ? SMALL_NUMBERS : value < 100 ? NUMBERS : LARGE_NUMBERS).format(value);
}

/** @param {number} value @param {string} noun */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? '' : 's'}`;
}

/** A length of time in at most two units, such as `3h 20m`. @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  /** @param {number} value @param {string} unit */
  const rest = (value, unit) => (value ? ` ${value}${unit}` : '');
  if (days) return `${days}d${rest(hours % 24, 'h')}`;
  if (hours) return `${hours}h${rest(minutes % 60, 'm')}`;
  return minutes ? `${minutes}m` : `${seconds}s`;
}

/** @param {string} time */
export function fromNow(time) {
  const left = Date.parse(time) - Date.now();
  return left > 0 ? `in ${duration(left)}` : 'now';
}

/** @param {string} time */
export function age(time) {
  return duration(Date.now() - Date.parse(time));
}

/** The local time of day. @param {number} time */
export function clock(time) {
  return CLOCK.format(time);
}

/** @param {number} time */
export function weekday(time) {
  return WEEKDAY.format(time);
}

/** The local time, with the day unless that is today. @param {string} time */
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return `${isToday ? '' : `${weekday(+date)}, `}${clock(+date)}`;
}

/** The names of resources without repeats. Accelerators come first, as they are what is usually short. @param {string[]} names */
export function byScarcity(names) {
  return [...new Set(names)].sort((one, other) => +other.includes('/') - +one.includes('/') || one.localeCompare(other));
}

/** Such as `8 gpu, 64 cpu`. A resource's name loses its domain. @param {Record<string, string>} amounts */
export function resources(amounts) {
  return byScarcity(Object.keys(amounts)).map((name) => `${amounts[name]} ${name.split('/').pop()}`).join(', ');
}

/** A part of a whole, as a CSS length. @param {number} part @param {number} whole */
export function percent(part, whole) {
  return `${(whole > 0 ? Math.min(1, Math.max(0, part / whole)) * 100 : 0).toFixed(2)}%`;
}
