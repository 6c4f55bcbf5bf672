// Addresses look like #/tasks?queue=coder and #/task/ID, so every view has a link.

export function currentRoute() {
  const [, page, name, query] = location.hash.match(/^#\/(\w+)\/?([^?]*)\??(.*)/) ?? [, "tasks", "", ""];
  const decoded = new URLSearchParams(`name=${name}`).get("name");
  return { page, name: decoded, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function href(page, name = "", params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return `#/${page}${name && `/${encodeURIComponent(name)}`}${query && `?${query}`}`;
}

/** The present view with some parameters changed. It returns to the first page unless `after` is one. */
export function hrefWith(changes) {
  const { page, name, params } = currentRoute();
  return href(page, name, { ...params, after: "", ...changes });
}
