// The pieces that pages are made of.

import { h } from "./dom.js";
import { currentRoute, href, hrefWith } from "./route.js";
import { count, dateTime, relative, title, word } from "./words.js";

/** More than this in one block makes layout slow, so the rest waits to be asked for. */
const SHOWN_CHARS = 20_000;

export const status = (value) => h("span.status", { "data-status": word(value) }, word(value));
export const renderTaskStatus = (task) =>
  status(task.outcome === "OUTCOME_BLOCKED" ? task.outcome : task.status);
export const tag = (text) => h("span.tag", text);
export const kindTag = (task) => task.kind !== "TASK_KIND_WORK" && tag(word(task.kind));
export const time = (value) =>
  value && h("time", { datetime: value, title: `${dateTime(value)} local time` }, relative(value));
export const idLink = (id) => id && h("a.mono", { href: href("task", id) }, id);

/** A link that the j and k keys stop at. */
export const rowLink = (target, text) => h("a.row-link", { href: target }, h("bdi", text));
export const taskLink = (task) => rowLink(href("task", task.id), title(task));

export const heading = (text, ...extras) => h("div.heading", h("h1", h("bdi", text)), extras);

export const panel = (name, ...content) =>
  h("section.panel", { "data-key": name, "aria-label": name }, h("h2", name), content);

export const empty = (headline, advice, command) =>
  h(
    "div.empty",
    { "data-key": "empty" },
    h("strong", headline),
    h("p", advice),
    command && h("code", command),
  );

export function button(label, onclick, style = "plain") {
  // Rows move when one is dealt with, so the second half of a double click could land on the next.
  const once = (event) => event.detail < 2 && onclick();
  return h(`button.${style}`, { type: "button", "data-key": label, onclick: once }, label);
}

/** Each column is [heading, class, cell], where `cell` makes the content from a row. */
export function table(columns, rows, keyOf) {
  const headings = columns.map(([name, style]) => h("th", { class: style, scope: "col" }, name));
  const cells = (row) => columns.map(([, style, cell]) => h("td", { class: style }, cell(row)));
  const body = rows.map((row) => h("tr", { "data-key": keyOf(row) }, cells(row)));
  return h("div.table", h("table", h("thead", h("tr", headings)), h("tbody", body)));
}

export function pager(nextPageToken) {
  const first = currentRoute().params.after && h("a", { href: hrefWith({}) }, "← First page");
  const next = nextPageToken && h("a.next", { href: hrefWith({ after: nextPageToken }) }, "Next page →");
  return (first || next) && h("nav.pager", { "aria-label": "Pages" }, first, next);
}

/** Pairs of a name and a value. Those with no value are left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

export function textPanel(name, text) {
  if (!text) return null;
  const cut = text.length > SHOWN_CHARS && currentRoute().params.whole !== name;
  return panel(
    name,
    h("pre", { tabindex: 0 }, cut ? text.slice(0, SHOWN_CHARS) : text),
    cut &&
      h("p.more", h("a", { href: hrefWith({ whole: name }) }, `Show all ${count(text.length)} characters`)),
  );
}
