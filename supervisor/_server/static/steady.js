// No control moves under the pointer, and no press lands on one that has just come there.
//
// Three things see to that. What the pointer is on is held still through each drawing, by scrolling
// against any shift. A list keeps its order and its members while the pointer is in it. And a button
// that acts takes no press just after it has moved. We cannot see where a finger is about to land, so
// after a touch no card gives up its place while another is open.

const LOCKED_FOR = 800; // milliseconds
const SETTLED_STAYS = 3000;
const CONTROLS = "button, a, input, select, textarea";
// Since the pointer last moved, `unaimed` has come under it, and the person may have typed.
const pointer = { at: null, unaimed: null, isFinger: false, hasTyped: false };
const slack = { top: 0, bottom: 0 }; // room that is added, where there is no more to scroll
const lists = new Map();
let knownWidth = innerWidth;

const underPointer = () => pointer.at && document.elementFromPoint(...pointer.at);
const isPointedAt = (selector) => Boolean(underPointer()?.closest(selector));

function steadily(change) {
  const typedIn = boxInUse();
  const pointed = typedIn ?? underPointer()?.closest(`main :is(${CONTROLS}, .cards > *)`);
  const guarded = typedIn ? CONTROLS : "[data-acts]";
  const was = pointed?.getBoundingClientRect();
  const before = placesOfActions();
  const aimedAt = underPointer()?.closest(guarded);
  if (!pointed && (!pointer.at || isPointedAt("header"))) setSlack(0, 0);
  for (const node of app.querySelectorAll("[data-held]")) if (node !== pointed) shift(node, 0);
  change();
  if (pointed?.isConnected) holdStill(pointed, was);
  const under = underPointer()?.closest(guarded);
  if (under && under !== aimedAt) pointer.unaimed = under;
  for (const [node, place] of placesOfActions()) {
    const old = before.get(node);
    const hasMoved = old ? Math.abs(old.x - place.x) + Math.abs(old.y - place.y) > 2 : node === under || overlapsAny(place, before);
    if (hasMoved) lock(node);
  }
}

// One who types is not aiming, so the box is held still, and not what the mouse was left on.
function boxInUse() {
  const box = document.activeElement;
  const { top, bottom } = box.getBoundingClientRect();
  return box.matches("textarea") && pointer.hasTyped && bottom > 0 && top < innerHeight ? box : null;
}

// A new size lays everything out afresh, and nothing can be held still through that.
function lockAll() {
  pointer.unaimed = underPointer()?.closest("[data-acts]");
  for (const node of placesOfActions().keys()) lock(node);
}

const placesOfActions = () => new Map([...app.querySelectorAll("[data-acts]")].map((node) => [node, node.getBoundingClientRect()]));
const overlapsAny = (one, places) =>
  [...places.values()].some((other) => one.left < other.right && other.left < one.right && one.top < other.bottom && other.top < one.bottom);

function holdStill(node, was) {
  const drift = () => node.getBoundingClientRect().y - was.y;
  if (Math.abs(drift()) >= 1) {
    scrollBy(0, drift());
    if (drift() <= -1) setSlack(slack.top - drift(), slack.bottom);
    if (drift() >= 1) {
      setSlack(slack.top, slack.bottom + drift() + innerHeight - Math.min(innerHeight, document.body.offsetHeight));
      scrollBy(0, drift());
    }
  }
  const sideways = was.x - node.getBoundingClientRect().x;
  if (Math.abs(sideways) >= 1) shift(node, Number(node.dataset.held ?? 0) + sideways);
}

function shift(node, pixels) {
  node.style.transform = pixels ? `translateX(${pixels}px)` : "";
  if (pixels) node.dataset.held = pixels;
  else delete node.dataset.held;
}

function setSlack(top, bottom) {
  if (top === slack.top && bottom === slack.bottom) return;
  Object.assign(slack, { top, bottom });
  app.querySelector("main").style.marginTop = `${top}px`;
  app.style.paddingBottom = `${bottom}px`;
}

function lock(node) {
  node.setAttribute("aria-disabled", "true");
  clearTimeout(node.unlocking);
  node.unlocking = setTimeout(() => node.removeAttribute("aria-disabled"), LOCKED_FOR);
}

// Return [key, item, isGone] for each of `items`, which is a Map, in the order in which to show them.
// One that has gone keeps its place for `stays`, and for as long as the pointer is in the list.
function steadyList(selector, items, { stays = 0, isInOrderOfArrival = false } = {}) {
  const page = String(route.slice(0, 2));
  const old = lists.get(selector)?.page === page ? lists.get(selector).shown : new Map();
  const isHeld = isPointedAt(selector) || (pointer.isFinger && stays > 0 && items.size > 0);
  const shown = new Map();
  for (const [key, entry] of isHeld || isInOrderOfArrival ? old : []) {
    const goneAt = entry.goneAt ?? performance.now();
    if (items.has(key)) shown.set(key, null);
    else if (isHeld || performance.now() - goneAt < stays) shown.set(key, { ...entry, goneAt });
  }
  for (const [key, item] of items) shown.set(key, { item });
  lists.set(selector, { page, shown });
  return [...shown].map(([key, { item, goneAt }]) => [key, item, goneAt !== undefined]);
}

// Cards stand in one column, so that a new one changes the width of no other.
function cardList(name, contents, { disabled = false } = {}) {
  const placed = steadyList(`.${name}-cards`, contents, { stays: SETTLED_STAYS, isInOrderOfArrival: true });
  const card = ([key, content, isGone]) =>
    h("article.card", { key, class: isGone ? "settled" : name, inert: isGone ? "" : null, "aria-hidden": isGone ? "true" : null }, content);
  return placed.length > 0 && h("fieldset.cards", { class: `${name}-cards`, disabled: disabled ? "" : null }, placed.map(card));
}

function aim(event) {
  const isFinger = event.pointerType === "touch";
  Object.assign(pointer, { at: isFinger ? null : [event.clientX, event.clientY], unaimed: null, isFinger, hasTyped: false });
}

function refuseUnaimedPress(event) {
  const node = event.target.closest?.(CONTROLS);
  if (event.detail > 0 && node && (node.hasAttribute("aria-disabled") || node === pointer.unaimed)) {
    event.preventDefault();
    event.stopPropagation();
    say("That button has just moved, so the press was not taken.", "warn");
  }
}

addEventListener("click", refuseUnaimedPress, true);
addEventListener("pointermove", aim);
addEventListener("pointerdown", (event) => event.pointerType === "touch" && aim(event));
addEventListener("input", () => (pointer.hasTyped = true));
// A phone's height changes whenever its keyboard or its address bar comes or goes.
addEventListener("resize", () => {
  if (!pointer.isFinger || innerWidth !== knownWidth) lockAll();
  knownWidth = innerWidth;
});
addEventListener("wheel", () => setSlack(0, 0), { passive: true });
document.documentElement.addEventListener("pointerleave", () => (pointer.at = null));
// A key that is held down is one wish. It must neither repeat an action nor confirm one.
addEventListener("keydown", (event) => event.repeat && ["Enter", " "].includes(event.key) && event.target.matches("button, a") && event.preventDefault(), true);
