// Shortcuts. Everything is also a plain link, button or field that Tab reaches.

function moveBy(step) {
  const links = [...document.querySelectorAll("main .row-link")];
  const at = links.indexOf(document.activeElement);
  links[Math.min(Math.max(at + step, 0), links.length - 1)]?.focus();
}

function shortcut(key) {
  if (key === "j") return () => moveBy(1);
  if (key === "k") return () => moveBy(-1);
  if (key === "/") return () => document.querySelector("input[type=search]")?.focus();
  const section = /^[1-9]$/.test(key) && document.querySelectorAll("#bar nav a")[key - 1];
  return section && (() => section.click());
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("dialog")) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const action = shortcut(event.key);
  if (!action) return;
  event.preventDefault();
  action();
}
