// The parts of the overview that say what needs a person's attention.

const MOST_LATE = 30;

function headline(byState, batches) {
  const number = (...states) => states.reduce((sum, state) => sum + (byState.get(state)?.length ?? 0), 0);
  const jobs = (words, ...states) => number(...states) && `${count(number(...states), "job")} ${words}`;
  const asks = isCurrent() ? Math.max(model.status.asks, number("waiting")) + model.status.gates.length : 0;
  const halted = batches.filter((batch) => batch.hold === "halted").length;
  const heldBack = batches.filter((batch) => batch.hold === "paused" && batch.running).length;
  const some = (number, words) => number && `${number === 1 ? "1 batch" : `${number} batches`} ${words}`;
  const parts = [
    jobs("in an unknown state", "unknown"),
    asks && `${NUMBER.format(asks)} waiting for an answer`,
    jobs("held for you", "held"),
    jobs("past a deadline", "overdue"),
    jobs("that may be hung", "in_doubt"),
    jobs("gone silent", "silent"),
    jobs("paused", "paused"),
    some(heldBack, "held back"),
    some(halted, "halted"),
    jobs("to look at", ...TROUBLED),
    !halted && jobs("left to run", "pending"),
    model.status.mail.length && `${count(model.status.mail.length, "message")} for you`,
  ].filter(Boolean);
  if (!model.loaded) return "Loading";
  if (parts.length) return parts.join(", ");
  if (model.link === "lost") return "The supervisor does not answer";
  return chosenBatch() ? "Nothing in this batch needs you" : "Nothing needs you";
}

function pauseBanners() {
  return [...groupBy(model.status.pauses, (pause) => pause.reason)].map(([reason, [{ until }]]) => {
    const when = until > now() ? `at ${moment(until)}, in ${duration(until - now())}` : "soon";
    return h("p.banner.warn", { key: reason }, `Jobs are paused, and their provider is next tried ${when}: ${reason}`);
  });
}

function lateCalls(jobs) {
  const late = jobs.flatMap(openCalls).filter((call) => call.is_late);
  const shown = late.sort((a, b) => Boolean(b.concern) - Boolean(a.concern)).slice(0, MOST_LATE);
  const cards = cardList("late-call", new Map(shown.map((call) => [`${call.job} ${call.seq}`, lateCard(call)])));
  const more = late.length > shown.length && h("p.dim", `The list of jobs has ${count(late.length - shown.length, "more call")}.`);
  return cards && h("section.late", h("h2", "Late calls"), cards, more);
}

function lateCard(call) {
  const job = model.jobs.get(call.job);
  const isGranted = call.granted > call.elapsed;
  const limit = isGranted ? `and a person has given it until ${duration(call.granted)}` : `against a deadline of ${duration(call.deadline)}`;
  return [
    h("p.line", h("a", { href: link("job", job.key, call.seq) }, job.id), " ", h("code", call.label)),
    call.diagnosis && h("p", h("strong", `${sentence(call.finding ?? "late")}: `), `${call.diagnosis}.`),
    call.places.length > 0 && h("pre.stack", call.places.join("\n")),
    h("p.dim", `${duration(call.elapsed)} so far, ${limit}.`, call.due > Math.max(call.deadline, call.granted) && ` It has until ${duration(call.due)}.`),
    callButtons(job, call),
  ];
}

function mailForYou() {
  const { mail } = model.status;
  if (!mail.length) return null;
  const card = (each) => h("article.card.said-by", { key: each.id }, h("strong", `From ${each.sender}`), longText("p", each, "text"));
  const how = h("p.dim", "It stays here until you acknowledge it, after ", h("code", "supervisor team read"), ".");
  return h("section.mail", h("h2", "Mail for you"), mail.map(card), how);
}
