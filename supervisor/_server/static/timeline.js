// A bar for each call, against its deadline, floor and ceiling, with each decision marked.

// One row for each call, and one for each decision that concerns no call.
function timelineRows(job, detail) {
  const live = new Map(openCalls(job).map((call) => [call.seq, call]));
  const rows = [...detail.calls.values()].map((call) => {
    const row = { name: String(call.seq), at: call.start, call, marks: [], status: call.status, seconds: call.duration };
    if (call.status === "running") {
      row.live = live.get(call.seq);
      row.seconds = row.live?.elapsed ?? Math.max(0, timeOf(detail.job) - call.start);
      if (!isCurrent()) row.status = "unknown";
      else if (row.live?.paused) row.status = "waiting";
    }
    return row;
  });
  const byId = groupBy(rows, (row) => row.call.id);
  detail.decisions.forEach((decision, index) => {
    const mark = { name: `d${index}`, decision };
    // An agent may use an id again in a later attempt.
    const row = byId.get(decision.call)?.findLast((candidate) => candidate.at <= decision.at);
    if (row) row.marks.push(mark);
    else rows.push({ name: mark.name, at: decision.at, marks: [mark] });
  });
  return rows.sort((a, b) => a.at - b.at);
}

// `place` gives a decision's share of the track. A mark moves left if the next would hide it.
function markButtons(marks, place, chosen, props = {}) {
  const gap = Math.min(0.035, 0.5 / marks.length);
  const shares = marks.map((mark) => Math.min(1, place(mark.decision)));
  for (let index = shares.length - 2; index >= 0; index--) shares[index] = Math.min(shares[index], shares[index + 1] - gap);
  return marks.map(({ name, decision }, index) => {
    const [label, tone, sign] = decisionWords(decision.action);
    const words = `${label} at ${clock(decision.at)}`;
    return button(sign, () => choose(name), {
      key: name,
      class: `mark ${tone}`,
      style: `left:${percent(Math.max(shares[index], index * gap))}`,
      title: words,
      "aria-label": words,
      "aria-pressed": name === chosen,
      ...props,
    });
  });
}

// The whole job on one line, in its own time.
function strip(job, rows, chosen) {
  const end = largest(rows.map((row) => row.at + (row.seconds ?? 0)), Math.max(timeOf(job), 1));
  const drawn = new Set();
  // Of several alike in one place only one could be seen, so only one is drawn.
  const first = (...what) => !drawn.has(String(what)) && drawn.add(String(what));
  const spans = rows
    .filter((row) => row.call && first(row.status, Math.round((400 * row.at) / end), Math.round((400 * row.seconds) / end)))
    .map((row) => h("i", { class: stateWords(row.status)[1], style: `left:${percent(row.at / end)};width:${percent(row.seconds / end)}` }));
  const marks = rows
    .flatMap((row) => row.marks)
    .filter(({ decision }) => decision.action !== "allow" && first(decision.action, Math.round((60 * decision.at) / end)))
    .sort((a, b) => a.decision.at - b.decision.at);
  const buttons = markButtons(marks, (decision) => decision.at / end, chosen, { tabindex: -1 });
  return h("div.strip", { "aria-hidden": "true" }, h("span.dim", "0:00"), h("div.track", spans, buttons), h("span.dim", clock(end)));
}

function timeline(job, rows, chosen) {
  if (!rows.length) return h("p.card.empty", "No calls yet.");
  const holdsChoice = (row) => row.name === chosen || row.marks.some((mark) => mark.name === chosen);
  // Far back in a long job, the rows that are left out still keep their marks.
  const hidden = Math.max(0, rows.length - filter.rows);
  const marked = rows.slice(0, hidden).filter((row) => row.marks.some((mark) => mark.decision.action !== "allow"));
  const hasFailed = (row) => row.call && !["ok", "running", "waiting", "unknown"].includes(row.status);
  const failed = rows.filter(hasFailed);
  const onlyFailed = filter.failedOnly && failed.length > 0;
  const toggle = () => setFilter({ failedOnly: !filter.failedOnly });
  const kept = new Set(marked.slice(-ROWS));
  const shown = onlyFailed ? rows.filter((row) => hasFailed(row) || holdsChoice(row)) : rows.filter((row, index) => index >= hidden || kept.has(row) || holdsChoice(row));
  const scale = logScale(largest(shown.flatMap((row) => (row.call ? [row.call.deadline?.ceiling ?? 0, row.seconds] : [])), 1));
  const key = (name) => h("span", h(`i.tick.${name}`), name);
  return h(
    "div.card.timeline",
    strip(job, rows, chosen),
    failed.length > 0 && h("div.filters", button(`Only the ${count(failed.length, "call")} that failed`, toggle, { class: "chip bad", "aria-pressed": onlyFailed })),
    !onlyFailed &&
      shown.length < rows.length &&
      button(`Show earlier calls (${NUMBER.format(rows.length - shown.length)} left out)`, () => setFilter({ rows: filter.rows + ROWS }), { class: "more" }),
    h(
      "div.row.axis",
      { "aria-hidden": "true" },
      h("p.legend", key("floor"), key("deadline"), key("ceiling")),
      h("div.track", scale.ticks.map((tick) => h("span", { style: `left:${percent(scale(tick))}` }, duration(tick)))),
    ),
    h(
      "ol",
      shown.map((row) =>
        h(
          "li",
          { key: row.name, class: holdsChoice(row) && "chosen" },
          row.call ? callRow(row, scale, chosen) : decisionRow(row, chosen),
          holdsChoice(row) && explanation(job, row, row.marks.find((mark) => mark.name === chosen)?.decision),
        ),
      ),
    ),
  );
}

function rowButton(row, chosen, label) {
  const props = { class: "label", "data-step": "", "aria-expanded": row.name === chosen };
  return button([h("span.dim.at", clock(row.at)), label], () => choose(row.name), props);
}

// A call that was stopped or handed back explains itself by that decision.
function groundsOf({ marks }) {
  return ["stop", "hand_back"].map((action) => marks.find((mark) => mark.decision.action === action)?.decision).find(Boolean);
}

function callRow(row, scale, chosen) {
  const { call, marks, seconds, status } = row;
  const limits = call.deadline;
  const due = marks.findLast((mark) => mark.decision.due)?.decision.due;
  const tick = (name, at) => h(`i.tick.${name}`, { style: `left:${percent(scale(at))}`, title: `${name}: ${duration(at)}` });
  const span = (name, to, tone) => h(`i.${name}`, { class: tone, style: `width:${percent(scale(to))}` });
  const label = [call.parent && h("span.dim", "\u21b3"), h("span.line", h("strong", call.tool), " ", h("code", call.input.slice(0, 200)))];
  const [words, tone] = stateWords(status);
  const grounds = groundsOf(row);
  const place = ({ action, elapsed }) => elapsed ?? (["allow", "deny"].includes(action) ? 0 : seconds);
  return h(
    "div.row",
    rowButton(row, chosen, label),
    h(
      "div.track",
      limits && [span("room", limits.ceiling), due && span("extension", due), span("allowed", limits.seconds)],
      span("bar", seconds, tone),
      limits && [tick("floor", limits.floor), tick("deadline", limits.seconds), tick("ceiling", limits.ceiling)],
      markButtons(marks, (decision) => scale(place(decision)), chosen),
    ),
    h("span.took", { class: tone }, status !== "ok" && h("span.how", words.split(" for")[0], " "), duration(seconds)),
    grounds && h("span.reason", { class: decisionWords(grounds.action)[1] }, sentence(grounds.reason)),
  );
}

function decisionRow(row, chosen) {
  const { decision } = row.marks[0];
  const [label, tone, sign] = decisionWords(decision.action);
  const words = [h("span.mark", { class: tone, "aria-hidden": "true" }, sign), h("span.line", h("strong", label), " ", decision.reason)];
  return h("div.row.event", rowButton(row, chosen, words));
}

function explanation(job, row, decision) {
  const { call } = row;
  const limits = decision?.deadline ?? call?.deadline;
  const grounds = decision ?? groundsOf(row);
  const places = call?.evidence?.places ?? [];
  const evidence = grounds?.evidence ?? (!decision && call?.evidence);
  const verdict = grounds?.verdict;
  const part = (title, ...content) => h("div", { key: title }, h("h4", title), content);
  const [label, tone] = decision ? decisionWords(decision.action) : stateWords(row.status);
  const elapsed = decision ? decision.elapsed : row.seconds;
  const open = { seq: call?.seq, elapsed: row.seconds, deadline: limits?.seconds, due: limits?.seconds, ceiling: limits?.ceiling };
  return h(
    "div.why",
    { class: tone, role: "region", "aria-label": "Explanation" },
    h("h3", sentence(label), elapsed !== null && `${!decision && call.status === "running" ? " for" : " after"} ${duration(elapsed)}`),
    decision && h("p", `${sentence(decision.reason).replace(/\.$/, "")}.`, decision.due !== null && ` It is next overdue at ${duration(decision.due)}.`),
    row.status === "running" && callButtons(job, row.live ?? open),
    h(
      "div.parts",
      limits && part("Estimate", estimateFacts(limits)),
      evidence && part("Evidence", evidenceFacts(evidence)),
      evidence && grounds && part("Tiebreaker", verdict ? facts([["Verdict", verdict.action], ["Reason", verdict.reason]]) : h("p.dim", "No verdict.")),
    ),
    places.length > 0 && part("Where it was", h("pre.stack", { tabindex: 0 }, places.join("\n"))),
    evidence && evidence.processes.length > 0 && part("Processes", h("pre", { tabindex: 0 }, evidence.processes.join("\n"))),
    !decision && call.input && part("Input", longText("pre", call, "input", { tabindex: 0 })),
    !decision && call.result && part("Result", longText("pre", call, "result", { tabindex: 0 })),
  );
}

function estimateFacts({ seconds, basis, floor, ceiling, samples, srtt, rttvar }) {
  return facts([
    ["Deadline", `${duration(seconds)} (${basis})`],
    ["Usual time", samples ? `${duration(srtt)} \u00b1 ${duration(rttvar)}, from ${count(samples, "call")}` : "not known yet"],
    ["Floor", duration(floor)],
    ["Ceiling", duration(ceiling)],
  ]);
}

function evidenceFacts({ finding, reason, state, window, cpu, read, written, processes }) {
  const measured = processes.length > 0; // with no process, the zeros were never measured
  return facts([
    ["Finding", finding && `${finding}: ${reason}`],
    ["State", `${state}, over the last ${duration(window)}`],
    ["CPU", measured && `${Math.round(100 * cpu)}% of a core`],
    ["Read", measured && count(read, "byte")],
    ["Written", measured && count(written, "byte")],
  ]);
}
