// The morning's review: what is held, what a job's check said, and how agents compare.

const MOST_HELD = 30;

function heldJobs(jobs) {
  const inOrder = jobs.toSorted((a, b) => a.created - b.created);
  const cards = cardList("held-job", new Map(inOrder.slice(0, MOST_HELD).map((job) => [job.key, heldCard(job)])));
  const more = jobs.length > MOST_HELD && h("p.dim", `The list of jobs has ${NUMBER.format(jobs.length - MOST_HELD)} more.`);
  return cards && h("section.held", h("h2", "Held for you"), cards, more);
}

function heldCard(job) {
  return [
    h("p.line", h("a", { href: link("job", job.key), "data-step": "" }, job.id), " ", h("span.dim", job.prompt)),
    h("p", sentence(job.cause ?? "it is blocked")),
    h("div.buttons", h("a.button", { href: link("job", job.key) }, "Review it"), verdictButtons(job)),
  ];
}

function verdictButtons(job) {
  if (model.link !== "live") return null;
  const fields = { job: job.key };
  return [
    job.can.includes("accept") && actionButton("Accept", "accept", fields, "Accepted. It can be merged.", { class: "primary" }),
    job.can.includes("reject") && dangerButton("Reject", "reject", fields, "Rejected."),
  ];
}

function verdicts(job) {
  const mayRevise = model.link === "live" && model.status.can_revise && job.can.includes("revise");
  const inOrder = currentJobs().toSorted((a, b) => a.created - b.created);
  const place = inOrder.findIndex((other) => other.key === job.key);
  const next = [...inOrder.slice(place + 1), ...inOrder.slice(0, Math.max(0, place))].find((other) => other.sign === "held");
  const buttons = [verdictButtons(job), !job.live && next && h("a.button", { href: link("job", next.key) }, "Next held job")].flat().filter(Boolean);
  return (
    (mayRevise || buttons.length > 0) &&
    h(
      "div.verdicts",
      h("div.buttons", buttons),
      mayRevise && messageForm("What should change?", "Revise", "revise", { job: job.key }, "It has gone back to its agent."),
    )
  );
}

function review(job, detail) {
  const { result, diff, check_output: output, failure_line: line, refusals, remarks } = detail;
  const part = (title, ...content) => h("section.review", { key: title }, h("h2", title), content);
  const check = output && part("The check's output", h("pre.check", { tabindex: 0, "data-opens": `${line} ${output.length}` }, marked(output, line)));
  const changed = result && part("Changes", remarks.map((remark) => h("p.banner.warn", sentence(remark))), changes(job, result, diff));
  return [
    refusals?.length > 0 && part("Denied or unanswered", h("pre", { tabindex: 0 }, refusals.join("\n"))),
    line === null ? [changed, check] : [check, changed],
  ];
}

function marked(output, line) {
  if (line === null) return output;
  const lines = output.split(/(?<=\n)/);
  return [lines.slice(0, line).join(""), h("mark", lines[line]), lines.slice(line + 1).join("")];
}

const COMPARED = ["Passed", "Mean time", "Tokens", "Cost", "Stops"];

function comparison(batch) {
  if (!batch?.agents.length) return null;
  const row = ({ agent, jobs, passed, seconds, tokens, price, stops }) => {
    const cells = [`${passed} of ${jobs}`, clock(seconds), NUMBER.format(tokens), price, NUMBER.format(stops)];
    return h("tr", { key: agent }, h("th", { scope: "row" }, agent), cells.map((cell, index) => h("td.number", { "data-label": COMPARED[index] }, cell)));
  };
  const head = h("tr", h("th", { scope: "col" }, "Agent"), COMPARED.map((name) => h("th.number", { scope: "col" }, name)));
  const table = h("table.card", h("thead", head), h("tbody", batch.agents.map(row)));
  return h("section.agents", h("h2", "Agents"), !chosenBatch() && h("p.dim", `In the batch ${batch.name}`), table);
}
