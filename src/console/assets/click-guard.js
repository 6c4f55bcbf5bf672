// Prevents a click that was aimed at one request card from acting on another.

import { toast } from "./actions.js";

const CARD_SELECTOR = ".request";
/** How long the buttons of a card ignore the pointer after a refresh has added or moved it. */
const DISABLED_DURATION_MS = 700;
const DISABLED_KEYFRAME = { opacity: 0.4, pointerEvents: "none" };

/** @type {{ x: number, y: number } | undefined} */
let mousePosition;
/** @type {Element | null | undefined} */
let lastClickedCard;
/**
 * A card that replaced another under the mouse. Its first click is rejected.
 * @type {Element | null | undefined}
 */
let substitutedCard;

const findHoveredCard = () =>
  mousePosition &&
  document.elementFromPoint(mousePosition.x, mousePosition.y)?.closest(CARD_SELECTOR);

function measureButtonRows() {
  const rows = [...document.querySelectorAll(`${CARD_SELECTOR} .buttons`)];
  return new Map(rows.map((row) => [row, Math.round(row.getBoundingClientRect().bottom)]));
}

/** @param {() => void} updatePage Refreshes the page that is already shown. */
export function updateWithClickGuard(updatePage) {
  const oldPositions = measureButtonRows();
  const oldHoveredCard = findHoveredCard();
  updatePage();
  for (const [row, position] of measureButtonRows()) {
    if (oldPositions.get(row) === position) continue;
    row.animate([DISABLED_KEYFRAME, DISABLED_KEYFRAME], DISABLED_DURATION_MS);
  }
  const hoveredCard = findHoveredCard();
  // A user who acted on a card expects it to be replaced.
  const isExpected = oldHoveredCard === lastClickedCard && !oldHoveredCard?.isConnected;
  if (oldHoveredCard && hoveredCard !== oldHoveredCard && !isExpected)
    substitutedCard = hoveredCard;
}

/** @param {PointerEvent} event */
function trackMouse(event) {
  mousePosition =
    event.pointerType === "mouse" ? { x: event.clientX, y: event.clientY } : undefined;
  if (substitutedCard && findHoveredCard() !== substitutedCard) substitutedCard = undefined;
}

/** @param {MouseEvent} event Its `detail` is the click count, or 0 for the keyboard. */
function filterClick(event) {
  const target = /** @type {Element} */ (event.target);
  const card = target.closest(CARD_SELECTOR);
  if (!card || event.detail === 0) return;
  const isSubstituted = card === substitutedCard;
  substitutedCard = undefined;
  if (!target.closest("button")) return;
  if (event.detail === 1 && !isSubstituted) {
    lastClickedCard = card;
    return;
  }
  event.preventDefault();
  event.stopPropagation();
  if (isSubstituted) {
    toast("A different request moved under the pointer. Read it, then click again.", "refused");
  }
}

addEventListener("pointermove", trackMouse);
addEventListener("click", filterClick, { capture: true });
