// The light or dark theme. It follows the system until one is chosen.

const STORAGE_KEY = 'theme';

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(STORAGE_KEY) ?? '';
}

export function switchTheme() {
  const ofSystem = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (localStorage.getItem(STORAGE_KEY) ?? ofSystem) === 'dark' ? 'light' : 'dark';
  if (next === ofSystem) localStorage.removeItem(STORAGE_KEY);
  else localStorage.setItem(STORAGE_KEY, next);
  applyTheme();
}
