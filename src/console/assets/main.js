// The frame around the pages, and the loop that keeps the open one up to date.

import { forget, restAfter } from "./api.js";
import { updateWithClickGuard } from "./click-guard.js";
import { h, show } from "./dom.js";
import { onKey } from "./keys.js";
import { goalsPage } from "./pages/goals.js";
import { inboxPage, loadInbox } from "./pages/inbox.js";
import { queuesPage } from "./pages/queues.js";
import { schedulePage, schedulesPage } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";
import { renderSopPage, renderSopsPage } from "./pages/sops.js";
import { renderSpendPage } from "./pages/spend.js";
import { taskPage } from "./pages/task.js";
import { tasksPage } from "./pages/tasks.js";
import { button, empty } from "./parts.js";
import { getCredential, hasPermission, loadCredential } from "./permissions.js";
import { currentRoute } from "./route.js";
import { acceptLink, askOtherTabs, getSignOutReason, signOut, token } from "./session.js";
import { word } from "./words.js";

const POLL_MS = 1000;
/** A refresh that takes longer than this marks the page as stale. */
const STALL_TIMEOUT_MS = 3000;
/** Each section, and the permission that its pages require. */
const SECTIONS = [
  ["tasks", "read"],
  ["queues", "operate"],
  ["goals", "readReports"],
  ["schedules", "readReports"],
  ["inbox", "readInbox"],
  ["spend", "readReports"],
  ["sops", "readSops"],
];
/** Each page loads what it needs and returns its nodes. */
const PAGES = new Map([
  ["tasks", tasksPage],
  ["task", taskPage],
  ["queues", queuesPage],
  ["goals", goalsPage],
  ["schedules", schedulesPage],
  ["schedule", schedulePage],
  ["inbox", inboxPage],
  ["spend", renderSpendPage],
  ["sops", renderSopsPage],
  ["sop", renderSopPage],
]);

const main = document.getElementById("page");
const bar = { waiting: "", offline: false, stalled: false };
let shown = { key: "", hash: "" };
let latestRefresh = 0;
let timer;

const listAllowedSections = () =>
  SECTIONS.filter(([, permission]) => hasPermission(permission)).map(([section]) => section);

function showBar() {
  const credential = getCredential();
  const problem = bar.offline ? "reconnecting" : bar.stalled && "not responding";
  const link = (section, index) =>
    h(
      "a",
      {
        "data-key": section,
        href: `#/${section}`,
        "aria-current": section.startsWith(currentRoute().page) && "page",
        "aria-keyshortcuts": index + 1,
      },
      word(section),
      section === "inbox" && bar.waiting && h("span.badge", bar.waiting),
    );
  show(
    document.getElementById("bar"),
    h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "tasklease"),
    token() && [
      h("nav", { "aria-label": "Sections" }, listAllowedSections().map(link)),
      h(
        "span.status",
        { role: "status", "data-status": problem ? "failed" : "active" },
        problem || "live",
      ),
      credential && h("span.identity", h("bdi", credential.name), ` (${credential.roles.map(word).join(", ")})`),
      button("Sign out", signOut, "link"),
    ],
  );
}

function showPage(key, content) {
  main.ariaBusy = false;
  const focused = document.activeElement;
  const typedText = focused.matches(".filters input") && focused.value !== focused.defaultValue && focused.value;
  const updatePage = () => show(main, h("div", { "data-key": key }, content));
  if (key === shown.key) updateWithClickGuard(updatePage);
  else updatePage();
  if (location.hash !== shown.hash) {
    // A field that was touched ignores its attributes until it is reset.
    main.querySelector("form.filters")?.reset();
    // Clearing a field navigates, and the user may already have typed its next value.
    if (typedText) focused.value = typedText;
    if (!currentRoute().params.whole) scrollTo(0, 0);
  }
  if (key !== shown.key) main.focus({ preventScroll: true });
  shown = { key, hash: location.hash };
  document.title = [main.querySelector("h1")?.textContent, "tasklease"].filter(Boolean).join(" · ");
  showBar();
}

async function countInbox() {
  // The page says what is wrong, if anything is.
  const inbox = await loadInbox().catch(() => null);
  if (inbox) bar.waiting = inbox.size ? `${inbox.size}${inbox.more ? "+" : ""}` : "";
  showBar();
}

async function loadPage(route) {
  await loadCredential();
  countInbox();
  const section = SECTIONS.find(([name]) => name.startsWith(route.page));
  if (section && !hasPermission(section[1])) {
    return empty("Your role cannot open this page", "Sign in with a token that has another role.");
  }
  return (PAGES.get(route.page) ?? tasksPage)(route);
}

function markStalled() {
  bar.stalled = true;
  showBar();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++latestRefresh;
  if (!token()) {
    document.getElementById("dialog").close();
    bar.waiting = "";
    return showPage("sign-in", signInPage(getSignOutReason()));
  }

  const started = performance.now();
  const route = currentRoute();
  const key = `${route.page}/${route.name}`;
  const stallTimer = setTimeout(() => mine === latestRefresh && markStalled(), STALL_TIMEOUT_MS);
  const { content, error } = await loadPage(route).then(
    (content) => ({ content }),
    (error) => ({ error }),
  );
  clearTimeout(stallTimer);
  if (mine !== latestRefresh) return;

  bar.stalled = false;
  if (error?.code === "unauthenticated") return signOut("That token is wrong, has expired or was revoked.");
  // An approver may see nothing but gates.
  const justArrived = ["", "sign-in"].includes(shown.key) && route.page === "tasks";
  if (justArrived && !error && !hasPermission("read")) return location.replace("#/inbox");
  bar.offline = error?.code === "unavailable";
  // Through an outage, the last state and any half-typed answer stay on the page.
  if (bar.offline && location.hash === shown.hash && key === shown.key) showBar();
  else showPage(key, content ?? empty("This cannot be shown", error.message));
  if (!document.hidden) timer = setTimeout(refresh, restAfter(started, POLL_MS));
}

function navigate() {
  if (acceptLink()) forget();
  main.ariaBusy = true;
  refresh();
}

function reload() {
  forget();
  refresh();
}

addEventListener("hashchange", navigate);
addEventListener("sessionchange", reload);
addEventListener("acted", reload);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
askOtherTabs();
