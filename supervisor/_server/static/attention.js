// The parts of the overview that say what needs a person's attention.

const MOST_LATE = 30;

function headline(byState) {
  const number = (...states) => states.reduce((sum, state) => sum + (byState.get(state)?.length ?? 0), 0);
  const jobs = (words, ...states) => number(...states) && `${count(number(...states), "job")} ${words}`;
  const asks = isCurrent() ? Math.max(model.status.asks, number("waiting")) + model.status.gates.length : 0;
  const parts = [
    jobs("in an unknown state", "unknown"),
    asks && `${NUMBER.format(asks)} waiting for an answer`,
    jobs("past a deadline", "overdue"),
    jobs("that may be hung", "in_doubt"),
    jobs("gone silent", "silent"),
    jobs("paused", "paused"),
    jobs("to look at", ...TROUBLED),
    model.status.mail.length && `${count(model.status.mail.length, "message")} for you`,
  ].filter(Boolean);
  if (!model.loaded) return "Loading";
  if (parts.length) return parts.join(", ");
  if (model.link === "lost") return "The supervisor does not answer";
  return chosenBatch() ? "Nothing in this batch needs you" : "Nothing needs you";
}

// Our own supervisor knows when a pause ends. Of any other, the store has what it knew as the pause began.
function pauseBanners(paused) {
  const stored = paused.filter((job) => job.pause).map((job) => ({ reason: job.pause, until: job.pause_until }));
  const pauses = paused.some(isOurs) && model.status.pauses.length ? model.status.pauses : stored;
  return [...groupBy(pauses, (pause) => pause.reason)].map(([reason, [{ until }]]) => {
    const when = until > now() ? `at ${moment(until)}, in ${duration(until - now())}` : "soon";
    return h("p.banner.warn", { key: reason }, `Jobs are paused, and their provider is next tried ${when}: ${reason}`);
  });
}

function lateCalls(jobs) {
  const late = jobs.filter(isOpen).flatMap(openCalls).filter((call) => isOverdue(call) || isInDoubt(call) || call.finding === "waiting");
  if (!late.length) return null;
  // They keep a fixed order, so that a button does not move from under a finger.
  const worstFirst = late.sort((a, b) => isInDoubt(b) - isInDoubt(a)).slice(0, MOST_LATE);
  const shown = worstFirst.sort((a, b) => a.job.localeCompare(b.job) || a.seq - b.seq);
  return h(
    "section.late",
    h("h2", "Late calls"),
    h("div.cards", shown.map(lateCard)),
    late.length > shown.length && h("p.dim", `The list of jobs has ${count(late.length - shown.length, "more call")}.`),
  );
}

function lateCard(call) {
  const job = model.jobs.get(call.job);
  return h(
    "article.card",
    { key: `${call.job} ${call.seq}` },
    h("p.line", h("a", { href: link("job", job.key, call.seq) }, job.id), " ", h("code", call.label)),
    call.diagnosis && h("p", h("strong", `${sentence(call.finding)}: `), `${call.diagnosis}.`),
    h("p.dim", `${duration(call.elapsed)} so far, against a deadline of ${duration(call.deadline)}.`),
    callButtons(job, call),
  );
}

function mailForYou() {
  const { mail } = model.status;
  if (!mail.length) return null;
  const card = ({ id, sender, text }) => h("article.card.said-by", { key: id }, h("strong", `From ${sender}`), h("p", text));
  const how = h("p.dim", "It stays here until you acknowledge it, after ", h("code", "supervisor team read"), ".");
  return h("section.mail", h("h2", "Mail for you"), mail.map(card), how);
}
