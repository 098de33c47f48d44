// The cards of what waits for a person. A card never moves while a person may be about to press it.

const SETTLED_STAYS = 3000; // milliseconds
const LOCKED_AFTER_MOVING = 1000;
const cards = { page: null, shown: new Map(), movedAt: -Infinity };

function requestCard({ id, job, tool, text, whole }) {
  const who = h("a", { href: link("job", job) }, model.jobs.get(job)?.id ?? "A job");
  const fields = { request: id };
  const deny = (label) => button(label, once(() => act("deny", fields, "Denied.")));
  const approve = whole
    ? button("Approve", once(() => act("approve", fields, "Approved.")), { class: "primary" })
    : h("span.dim", "This is too long to show whole, so it cannot be approved here.");
  return [
    h("p", who, tool === null ? " asks" : [" wants to use ", h("strong", tool)]),
    text && h(tool === null ? "p.question" : "pre", { tabindex: 0 }, text),
    tool === null ? messageForm("Your answer", "Answer", "answer", fields, "Answered.", deny("Decline")) : h("div.buttons", approve, deny("Deny")),
  ];
}

function gateCard({ id, text, worker, prompt }) {
  const open = once(() => act("open_gate", { gate: id }, "The gate is open."));
  return [
    h("p", "A gate holds ", h("strong", id), worker && ` for ${worker}`),
    h("p.question", { tabindex: 0 }, text),
    h("pre", { tabindex: 0 }, prompt),
    model.status.has_team
      ? h("div.buttons", button("Open the gate", open, { class: "primary" }), dangerButton("Refuse", "refuse_gate", { gate: id }, "Refused."))
      : h("p.dim", "Only the team's own server can open it. While that runs: ", h("code", `supervisor team answer ${id} yes`)),
  ];
}

// A card that has been settled keeps its place for a moment, and for as long as the pointer is near.
function placeCards(open) {
  const page = String(route.slice(0, 2));
  if (cards.page !== page) Object.assign(cards, { page, shown: new Map() });
  for (const [key, content] of open) cards.shown.set(key, { content });
  const isPointedAt = Boolean(app.querySelector(".needs:hover"));
  for (const [key, card] of cards.shown) {
    if (open.has(key)) continue;
    card.settledAt ??= performance.now();
    if (!isPointedAt && performance.now() - card.settledAt > SETTLED_STAYS) {
      cards.shown.delete(key);
      // A finger has no pointer to see, so the cards that have just moved take no press.
      cards.movedAt = performance.now();
    }
  }
  return [...cards.shown];
}

function needsYou(requests, gates = [], unseen = 0) {
  const open = new Map([...requests.map((each) => [each.id, requestCard(each)]), ...gates.map((each) => [`gate ${each.id}`, gateCard(each)])]);
  const placed = placeCards(open);
  if (!placed.length) return null;
  const hasJustMoved = performance.now() - cards.movedAt < LOCKED_AFTER_MOVING;
  const card = ([key, { content, settledAt }]) =>
    h("article.card", { key, class: settledAt ? "settled" : "request", inert: settledAt && "", "aria-hidden": settledAt && "true" }, content);
  // Without a connection the cards stay, so that an answer which is half typed is not lost.
  const disabled = model.link === "live" ? null : "";
  return h(
    "section.needs",
    h("h2", "Needs you"),
    h("fieldset.cards", { disabled, class: hasJustMoved && "locked" }, placed.map(card)),
    unseen > 0 && h("p.dim", `${count(unseen, "more request")} can be answered on the pages of the jobs that are waiting.`),
  );
}
