// The cards of what waits for a person. Nothing can be approved while part of it is hidden.

const HIDDEN_PART = "Part of this is left out. Show all of it before you say yes.";

function requestCard(entry) {
  const { id, job, tool, text } = entry;
  const who = h("a", { href: link("job", job) }, model.jobs.get(job)?.id ?? "A job");
  const fields = { request: id };
  const deny = (label) => actionButton(label, "deny", fields, "Denied.");
  const approve = isShownWhole(entry, "text") ? actionButton("Approve", "approve", fields, `Approved: ${text.slice(0, 80) || tool}`, { class: "primary" }) : h("span.dim", HIDDEN_PART);
  return [
    h("p", who, tool === null ? " asks" : [" wants to use ", h("strong", tool)]),
    text && longText(tool === null ? "p.question" : "pre", entry, "text", { tabindex: 0 }),
    tool === null ? messageForm("Your answer", "Answer", "answer", fields, "Answered.", deny("Decline")) : h("div.buttons", approve, deny("Deny")),
  ];
}

function gateCard(gate) {
  const { id, worker } = gate;
  const isWhole = isShownWhole(gate, "text") && isShownWhole(gate, "prompt");
  const open = isWhole ? actionButton("Open the gate", "open_gate", { gate: id }, "The gate is open.", { class: "primary" }) : h("span.dim", HIDDEN_PART);
  return [
    h("p", "A gate holds ", h("strong", id), worker && ` for ${worker}`),
    longText("p.question", gate, "text", { tabindex: 0 }),
    longText("pre", gate, "prompt", { tabindex: 0 }),
    model.status.has_team
      ? h("div.buttons", open, dangerButton("Refuse", "refuse_gate", { gate: id }, "Refused."))
      : h("p.dim", "Only the team's own server can open it. While that runs: ", h("code", `supervisor team answer ${id} yes`)),
  ];
}

function needsYou(requests, gates = [], unseen = 0) {
  const open = new Map([...requests.map((each) => [each.id, requestCard(each)]), ...gates.map((each) => [`gate ${each.id}`, gateCard(each)])]);
  // Without a connection the cards stay, so that an answer which is half typed is not lost.
  const cards = cardList("request", open, { disabled: model.link !== "live" });
  const more = unseen > 0 && h("p.dim", `${count(unseen, "more request")} can be answered on the pages of the jobs that are waiting.`);
  return cards && h("section.needs", h("h2", "Needs you"), cards, more);
}
