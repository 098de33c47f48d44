// Is anything stuck, and does anything need me?

const ROWS = 100;
const RANK = new Map(Object.keys(STATES).map((state, index) => [state, index]));
const TROUBLED = ["failed", "blocked", "interrupted"];
const GROUPS = [
  ["Unknown", "warn", ["unknown"]],
  ["Waiting", "ask", ["waiting"]],
  ["Running", "busy", ["overdue", "in_doubt", "silent", "working", "monitoring", "waiting_for_agent"]],
  ["Paused", "warn", ["paused"]],
  ["Need a look", "bad", TROUBLED],
  ["Not run", "quiet", ["queued", "pending", "skipped", "cancelled"]],
  ["Run again", "quiet", ["mended"]],
  ["Succeeded", "good", ["succeeded"]],
];
const filter = { text: "", group: null, batch: null, failedOnly: false, command: "", rows: ROWS };

function setFilter(changes) {
  Object.assign(filter, { rows: ROWS }, changes);
  redraw();
}

// A batch's own page begins with that batch, although the store may hold others.
function chosenBatch() {
  const { only_batch: only, our_batches: ours } = model.status;
  if (ours.length === 1) filter.batch ??= ours[0];
  return only ?? filter.batch ?? "";
}

const currentJobs = () => [...model.jobs.values()].filter((job) => !job.replaced);

function overviewPage() {
  const { asks, requests, gates, batches } = model.status;
  const all = currentJobs();
  const chosen = chosenBatch();
  const jobs = chosen ? all.filter((job) => job.batch === chosen) : all;
  // A run that was replaced has still been paid for.
  const runs = [...model.jobs.values()].filter((job) => !chosen || job.batch === chosen);
  const byState = groupBy(jobs, stateOf);
  const groups = GROUPS.map(([label, tone, states]) => ({ label, tone, jobs: states.flatMap((state) => byState.get(state) ?? []) }));
  const done = jobs.filter(isFinished).length;
  const notes = batches.filter((batch, index) => batch.note && (chosen ? batch.name === chosen : batch.running || index === 0));
  return [
    h(
      "div.title",
      h("div", h("h1", headline(byState)), h("p.dim", `${NUMBER.format(done)} of ${count(jobs.length, "job")} done${DOT}cost ${cost(runs)}`)),
    ),
    h("div.progress", { "aria-hidden": "true" }, groups.toReversed().filter((group) => group.jobs.length).map(progressPart)),
    (byState.get("blocked") ?? []).slice(0, ROWS).map(heldBanner),
    notes.map((batch) => h("p.banner.warn", { key: batch.name }, `${batch.name}: ${batch.note}`)),
    pauseBanners(byState.get("paused") ?? []),
    needsYou(requests, gates, asks - requests.length),
    mailForYou(),
    lateCalls(jobs),
    comparison(),
    conversationList(all),
    h(
      "section.jobs",
      h("h2", "Jobs"),
      filters(groups, batches),
      jobTable(matching(groups.find((group) => group.label === filter.group)?.jobs ?? jobs)),
    ),
  ];
}

function heldBanner(job) {
  return h("p.banner.warn", { key: job.key }, `Held ${job.id}: ${job.cause ?? "it is blocked"}`);
}

function progressPart({ label, tone, jobs }) {
  return h("span", { key: label, class: tone, style: `flex-grow:${jobs.length};order:${tone === "quiet" ? 1 : 0}` });
}

function conversationState({ state }, turns) {
  const open = turns.filter(isOpen).map(stateOf).sort((a, b) => RANK.get(a) - RANK.get(b));
  return open[0] ?? state ?? "asleep";
}

function conversationList(jobs) {
  if (!model.status.conversations.length) return null;
  const byName = groupBy(jobs, (job) => job.conversation);
  const entries = model.status.conversations.map((conversation) => {
    const turns = byName.get(conversation.name) ?? [];
    return { ...conversation, turns, state: conversationState(conversation, turns) };
  });
  entries.sort((a, b) => (RANK.get(a.state) ?? 99) - (RANK.get(b.state) ?? 99));
  const tile = ({ name, state, queued, note, turns }) =>
    h(
      "a.card.tile",
      { key: name, href: link("conversation", name) },
      h("strong.line", name),
      badge(state),
      h("span.dim", [count(turns.length, "turn"), queued && `${queued} queued`, `cost ${cost(turns)}`].filter(Boolean).join(DOT)),
      note && h("span.trouble", sentence(note)),
    );
  return h("section.conversations", h("h2", "Conversations"), h("div.tiles", entries.map(tile)));
}

function exchange(job) {
  return h("article.card.said-by", { key: job.key }, h("p.dim", job.prompt), h("p", uncoloured(job.answer)));
}

function conversationPage(name) {
  const conversation = model.status.conversations.find((entry) => entry.name === name) ?? {};
  const turns = currentJobs().filter((job) => job.conversation === name).sort((a, b) => b.created - a.created);
  const keys = new Set(turns.map((job) => job.key));
  return [
    h("div.title", h("div", h("h1", name, " ", badge(conversationState(conversation, turns))), h("p.dim", `${count(turns.length, "turn")}${DOT}cost ${cost(turns)}`))),
    conversation.note && h("p.banner.warn", sentence(conversation.note)),
    needsYou(model.status.requests.filter((entry) => keys.has(entry.job))),
    model.link !== "ended" && model.status.owner && !isBetweenMembers(name) && messageForm(`A message to ${name}`, "Send", "send", { to: name }, "Sent."),
    h("section.answers", turns.filter((job) => job.answer).slice(0, filter.rows).map(exchange)),
    h("section", h("h2", "Turns"), jobTable(turns)),
  ];
}

function filters(groups, batches) {
  const chip = ({ label, tone, jobs }) =>
    button([h("i.dot"), label, h("b", NUMBER.format(jobs.length))], () => setFilter({ group: filter.group === label ? null : label }), {
      key: label,
      class: `chip ${tone}`,
      "aria-pressed": filter.group === label,
    });
  const option = (value, label) => h("option", { key: value, value, selected: value === chosenBatch() ? "" : null }, label);
  return h(
    "div.filters",
    groups.filter((group) => group.jobs.length || group.label === filter.group).map(chip),
    h("span.spacer"),
    batches.length > 0 &&
      h(
        "select",
        { "aria-label": "Batch", onchange: (event) => setFilter({ batch: event.target.value }) },
        !model.status.only_batch && option("", "All batches and jobs"),
        batches.map(({ name }) => option(name, name)),
      ),
    h("input", {
      type: "search",
      value: filter.text,
      placeholder: "Find a job  /",
      "aria-label": "Find a job",
      oninput: (event) => setFilter({ text: event.target.value }),
    }),
  );
}

function matching(jobs) {
  const wanted = filter.text.trim().toLowerCase();
  const found = jobs.filter((job) => !wanted || `${job.id} ${job.prompt} ${job.cause ?? ""}`.toLowerCase().includes(wanted));
  // An exact name comes first. Jobs that are under way keep their places, and of the others the latest comes first.
  const rank = (job) => (job.id.toLowerCase() === wanted ? -1 : RANK.get(stateOf(job)));
  const keyed = found.map((job) => [rank(job), job.state === "done" ? -job.updated : job.created, job]);
  return keyed.sort((a, b) => a[0] - b[0] || a[1] - b[1]).map((entry) => entry[2]);
}

function jobTable(jobs) {
  if (!jobs.length) return h("p.card.empty", model.jobs.size ? "No job matches." : "No jobs yet.");
  const columns = [["Job"], ["State"], ["Latest"], ["Calls", "number"], ["Time", "number"], ["Cost", "number"]];
  const left = jobs.length - filter.rows;
  return [
    h(
      "table.card",
      h("thead", h("tr", columns.map(([name, kind]) => h("th", { scope: "col", class: kind }, name)))),
      h("tbody", jobs.slice(0, filter.rows).map(jobRow)),
    ),
    left > 0 && button(`Show more (${NUMBER.format(left)} left)`, () => setFilter({ rows: filter.rows + ROWS }), { class: "more" }),
  ];
}

function latestNews(job) {
  if (job.fate && !job.cause) return sentence(job.fate);
  if (job.cause) return sentence(uncoloured(job.cause));
  if (stateOf(job) === "silent") return `No news for ${duration(now() - job.updated)}`;
  if (stateOf(job) === "paused") return sentence(job.pause ?? "");
  if (job.status === "succeeded" && job.changed === 0) return "It changed no file";
  return job.stops ? `Recovered from ${count(job.stops, "stop")}` : "";
}

function jobRow(job) {
  const call = openCalls(job)[0];
  const latest = call
    ? [
        h("code.line", call.label),
        call.diagnosis && h("span.dim.lines", sentence(call.diagnosis)),
        !call.paused && h("span.meter", { class: isOverdue(call) ? "warn" : "busy" }, h("span", { style: `width:${percent(call.elapsed / call.due)}` })),
      ]
    : h("span.dim.lines", latestNews(job));
  return h(
    "tr",
    { key: job.key },
    h("td.name", h("a.line", { href: link("job", job.key), "data-step": "" }, job.id), h("span.dim.line", job.prompt)),
    h("td.state", badge(stateOf(job))),
    h("td.latest", latest),
    h("td.number", { "data-label": "Calls" }, NUMBER.format(job.calls)),
    h("td.number", { "data-label": "Time" }, clock(timeOf(job))),
    h("td.number", { "data-label": "Cost" }, cost([job], "\u2013")),
  );
}
