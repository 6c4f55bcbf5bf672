// Building and updating the page. Text only ever becomes a text node: nothing here parses HTML.

const SVG_TAGS = new Set(["svg", "g", "line", "path", "rect", "text", "title"]);
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit", "onkeydown"];

/** Makes an element from "tag.class.class", optional attributes, and children. Empty children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

/**
 * Gives `parent` these children while keeping every node that it can, so that a refresh disturbs no focus,
 * selection, scroll position or half-typed answer. Siblings are matched by `data-key`, or else in order.
 */
export function show(parent, ...children) {
  patchChildren(parent, h("div", ...children));
}

function patchChildren(parent, fresh) {
  const wanted = byIdentity(fresh);
  const present = byIdentity(parent);
  for (const [identity, node] of present) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, node] of wanted) {
    const kept = present.get(identity);
    if (kept) patch(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? node, next);
  }
}

function byIdentity(parent) {
  const nodes = new Map();
  const seen = new Map();
  for (const node of parent.childNodes) {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    nodes.set(`${kind} ${seen.get(kind)}`, node);
  }
  return nodes;
}

function patch(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (node.nodeName === "DETAILS") fresh.open = node.open;
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const handler of HANDLERS) node[handler] = fresh[handler];
  patchChildren(node, fresh);
}
