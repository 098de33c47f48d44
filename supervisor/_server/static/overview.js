// Is anything stuck, and does anything need me?

const ROWS = 100;
const RANK = new Map(Object.keys(STATES).map((state, index) => [state, index]));
const TROUBLED = ["failed", "interrupted", "outdated"];
const GROUPS = [
  ["Unknown", "warn", ["unknown"]],
  ["Waiting", "ask", ["waiting"]],
  ["Held", "ask", ["held"]],
  ["Running", "busy", ["overdue", "in_doubt", "silent", "working", "checking", "in_line", "between_attempts", "monitoring", "waiting_for_agent"]],
  ["Paused", "warn", ["paused"]],
  ["Need a look", "bad", TROUBLED],
  ["Not run", "quiet", ["queued", "pending", "skipped", "cancelled"]],
  ["Rejected", "quiet", ["rejected"]],
  ["Run again", "quiet", ["mended"]],
  ["Succeeded", "good", ["succeeded"]],
];
const filter = { text: "", group: null, batch: null, failedOnly: false, allFiles: false, command: "", rows: ROWS };

function setFilter(changes) {
  Object.assign(filter, { rows: ROWS }, changes);
  lists.delete("tbody"); // A person has asked for other rows, wherever the pointer is.
  redraw();
}

// A batch's own page begins with that batch, although the store may hold others.
function chosenBatch() {
  const { only_batch: only, our_batches: ours, batches } = model.status;
  const running = batches.filter((batch) => batch.running && ours.includes(batch.name));
  return only ?? filter.batch ?? (ours.length && running.length <= 1 ? (running[0]?.name ?? ours.at(-1)) : "");
}

const currentJobs = () => [...model.jobs.values()].filter((job) => !job.replaced);

function overviewPage() {
  const { asks, requests, gates, batches } = model.status;
  const all = currentJobs();
  const chosen = chosenBatch();
  const jobs = chosen ? all.filter((job) => job.batch === chosen) : all;
  const inView = batches.filter((batch, index) => (chosen ? batch.name === chosen : batch.running || index === 0));
  const { price } = (chosen && inView[0]) || model.status;
  const byState = groupBy(jobs, stateOf);
  const groups = GROUPS.map(([label, tone, states]) => ({ label, tone, jobs: states.flatMap((state) => byState.get(state) ?? []) }));
  const done = jobs.filter(isFinished).length;
  const notes = inView.filter((batch) => batch.hold === "halted" || (batch.hold && batch.running));
  return [
    h(
      "div.title",
      h("div", h("h1", headline(byState, inView)), h("p.dim", `${NUMBER.format(done)} of ${count(jobs.length, "job")} done${DOT}${costing(price)}`)),
    ),
    h("div.progress", { "aria-hidden": "true" }, groups.toReversed().filter((group) => group.jobs.length).map(progressPart)),
    notes.map((batch) => h("p.banner.warn", { key: batch.name }, `${batch.name}: ${batch.note}`)),
    byState.has("paused") && pauseBanners(),
    needsYou(requests, gates, asks - requests.length),
    heldJobs(byState.get("held") ?? []),
    mailForYou(),
    lateCalls(jobs),
    comparison(inView[0]),
    conversationList(all),
    h(
      "section.jobs",
      h("h2", "Jobs"),
      filters(groups, batches),
      jobTable(matching(groups.find((group) => group.label === filter.group)?.jobs ?? jobs)),
    ),
  ];
}

function progressPart({ label, tone, jobs }) {
  return h("span", { key: label, class: tone, style: `flex-grow:${jobs.length};order:${tone === "quiet" ? 1 : 0}` });
}

function conversationState({ state }, turns) {
  const open = turns.filter((job) => job.live).map(stateOf).sort((a, b) => RANK.get(a) - RANK.get(b));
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
  const tile = ({ name, state, queued, note, turns, price }) =>
    h(
      "a.card.tile",
      { key: name, href: link("conversation", name) },
      h("strong.line", name),
      badge(state),
      h("span.dim", [count(turns.length, "turn"), queued && `${queued} queued`, costing(price)].filter(Boolean).join(DOT)),
      note && h("span.trouble", sentence(note)),
    );
  return h("section.conversations", h("h2", "Conversations"), h("div.tiles", entries.map(tile)));
}

// A message stays in sight whatever has become of its turn.
function exchange(job) {
  return h(
    "article.card.said-by",
    { key: job.key },
    longText("p.dim", job, "prompt"),
    job.answer && longText("p", job, "answer"),
    job.status !== "succeeded" && h("p", badge(stateOf(job)), " ", latestNews(job)),
  );
}

function conversationPage(name) {
  const conversation = model.status.conversations.find((entry) => entry.name === name) ?? {};
  const turns = currentJobs().filter((job) => job.conversation === name).sort((a, b) => b.created - a.created);
  const keys = new Set(turns.map((job) => job.key));
  return [
    h("div.title", h("div", h("h1", name, " ", badge(conversationState(conversation, turns))), h("p.dim", `${count(turns.length, "turn")}${DOT}${costing(conversation.price ?? "cost unknown")}`))),
    conversation.note && h("p.banner.warn", sentence(conversation.note)),
    needsYou(model.status.requests.filter((entry) => keys.has(entry.job))),
    model.link !== "ended" && model.status.owner && !isBetweenMembers(name) && messageForm(`A message to ${name}`, "Send", "send", { to: name }, "Sent."),
    h("section.answers", turns.slice(0, filter.rows).map(exchange)),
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
  const shown = groups.filter((group) => group.jobs.length || group.label === filter.group);
  const option = (value, label) => h("option", { key: value, value, selected: value === chosenBatch() ? "" : null }, label);
  return h(
    "div.filters",
    steadyList(".filters", new Map(shown.map((group) => [group.label, group]))).map(([label]) => chip(groups.find((group) => group.label === label))),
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
  const rows = steadyList("tbody", new Map(jobs.slice(0, filter.rows).map((job) => [job.key, job])));
  return [
    h(
      "table.card",
      h("thead", h("tr", columns.map(([name, kind]) => h("th", { scope: "col", class: kind }, name)))),
      h("tbody", rows.map(([key, job]) => jobRow(model.jobs.get(key) ?? job))),
    ),
    left > 0 && button(`Show more (${NUMBER.format(left)} left)`, () => setFilter({ rows: filter.rows + ROWS }), { class: "more" }),
  ];
}

function latestNews(job) {
  const news = sentence(job.news);
  if (stateOf(job) === "silent") return `No news for ${duration(now() - job.heard)}. ${news}`;
  return stateOf(job) === "between_attempts" && job.until > now() ? `${duration(job.until - now())} to go. ${news}` : news;
}

function jobRow(job) {
  const call = openCalls(job).find((each) => each.is_current);
  const latest = call
    ? [
        h("code.line", call.label),
        call.diagnosis && h("span.dim.lines", sentence(call.diagnosis)),
        !call.paused && h("span.meter", { class: call.concern ? "warn" : "busy" }, h("span", { style: `width:${percent(call.elapsed / call.due)}` })),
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
    h("td.number", { "data-label": "Cost" }, job.price?.replace("at least", "\u2265") ?? "\u2013"),
  );
}
