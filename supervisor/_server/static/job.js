// One job: what it says, what it did, and why we stepped in.

function jobPage(key, chosen) {
  const detail = model.details.get(key);
  const job = model.jobs.get(key) ?? detail?.job;
  if (!job) return h("p.card.empty", model.missing === key || model.link !== "live" ? "The store has no such job." : "Loading");
  const isStale = model.link !== "live" && detail?.job.rev < job.rev;
  const tone = stateWords(job.sign)[1];
  const about = [
    ["Agent", job.agent_name ?? job.agent],
    ["Model", job.model],
    ["Created", moment(job.created)],
    ["Time", clock(timeOf(job))],
    ["Attempts", job.attempts],
    ["Calls", NUMBER.format(job.calls)],
    ["Tokens", job.tokens > 0 && NUMBER.format(job.tokens)],
    ["Cost", job.price ?? "unknown"],
    ["Since then", job.fate !== job.sign && job.fate],
    ["Batch", job.batch],
    ["Conversation", job.conversation && h("a", { href: link("conversation", job.conversation) }, job.conversation)],
  ];
  return [
    h("div.title", h("h1", job.id, " ", badge(stateOf(job))), jobButtons(job)),
    longText("p.prompt", detail ?? job, "prompt", { tabindex: 0 }),
    detail?.feedback.map((text) => h("p.prompt.feedback", { tabindex: 0 }, h("span.tag", "sent back"), " ", text)),
    h("div.about", facts(about)),
    job.cause && h("p.banner", { key: "cause", class: tone }, sentence(job.cause)),
    !job.cause && job.news && !["succeeded", "working", "unknown"].includes(stateOf(job)) && h("p.banner", { key: "news", class: tone }, latestNews(job)),
    job.later && h("p.banner.quiet", "This job has since been run again. ", h("a", { href: link("job", job.later) }, "See its latest run")),
    isStale && h("p.banner.warn", `What follows is as it was when this page last saw it. ${whyNoDetail()}`),
    verdicts(job),
    needsYou(model.status.job_requests.filter((entry) => entry.job === key)),
    detail && review(job, detail),
    detail ? jobColumns(job, detail, chosen) : h("p.card.empty", whyNoDetail()),
  ];
}

function whyNoDetail() {
  if (model.link === "live") return "Loading";
  const why = recording ? "This report had no room for it." : "There is no connection.";
  return `${why} To see it, run: ${model.status.reopen ?? "supervisor ui"}`;
}

function jobColumns(job, detail, chosen) {
  const rows = timelineRows(job, detail);
  const plots = toolPlots([...detail.calls.values()].map((call) => ({ ...call, job: job.key })));
  const [type, fields] = job.conversation ? ["send", { to: job.conversation }] : ["tell", { job: job.key }];
  const reachable = model.link !== "ended" && (job.conversation ? model.status.owner && !isBetweenMembers(job.conversation) : isOurs(job) && job.state !== "queued");
  return h(
    "div.columns",
    { key: job.key },
    h("section.calls", h("h2", "Timeline"), timeline(job, rows, chosen)),
    h(
      "div.side",
      h("section.said", h("h2", "Text"), transcript(detail), reachable && messageForm("A message to the agent", "Send", type, fields, "Sent.")),
      plots && h("section.tools", h("h2", "Tools"), plots),
    ),
  );
}

function transcript(detail) {
  const { texts, trimmed, answer, job } = detail;
  const ref = `text/${job.key}`;
  const props = { "data-follow": "", tabindex: 0, role: "region", "aria-label": "Text" };
  if (opened.has(ref) && model.wholes.has(ref)) return h("div.card.transcript", props, h("p", model.wholes.get(ref)));
  const blocks = [];
  for (const text of texts) {
    if (text.goesOn && blocks.length) blocks.at(-1).push(text);
    else blocks.push([text]);
  }
  const block = (pieces) => {
    const { kind, parent, discarded, number } = pieces[0];
    const tags = [{ thinking: "thinking", diagnostic: "note" }[kind], parent && "subagent", discarded && "discarded"].filter(Boolean);
    return h(
      "p",
      { key: number, class: tags.length > 0 && "aside" },
      tags.length > 0 && h("span.tag", tags.join(", ")),
      pieces.map((piece, index) => h("span", { key: piece.number }, tidy(uncoloured(piece.text), index === 0, index === pieces.length - 1))),
    );
  };
  // Most agents' answer is the last thing that they said, and then once is enough.
  const said = texts.filter((text) => text.kind === "text").slice(-3).map((text) => text.text).join("");
  const apart = answer && !uncoloured(said).includes(answer.trim().slice(-200));
  return h(
    "div.card.transcript",
    props,
    (trimmed || blocks.length > 1000) && h("p.aside", "Earlier text is left out. ", button("Show all of it", () => openWhole(ref), { class: "whole" })),
    blocks.slice(-1000).map(block),
    apart && h("div", h("span.tag", "answer"), longText("span", detail, "answer")),
    !blocks.length && !apart && h("p.aside", "It has said nothing."),
  );
}

// The gap between blocks stands for the blank lines at their ends, and one blank line for several.
function tidy(text, first, last) {
  const shown = (first ? text.replace(/^\n+/, "") : text).replace(/\n{3,}/g, "\n\n");
  return last ? shown.trimEnd() : shown;
}
