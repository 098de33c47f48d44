// The morning's review: what a job changed, what its check said, and how agents compare.

function review({ result, diff, check_output: output, refusals }) {
  const part = (title, ...content) => h("section.review", { key: title }, h("h2", title), content);
  return [
    refusals?.length > 0 && part("Denied or unanswered", h("pre", { tabindex: 0 }, refusals.join("\n"))),
    output && part("The check's output", h("pre", { tabindex: 0 }, uncoloured(output))),
    result && part("Changes", changes(result), diff && h("pre", { tabindex: 0 }, diff.split(/(?<=\n)/).map(diffLine))),
  ];
}

function changes({ ref, path, changed, added, removed }) {
  const lines = `${count(changed, "file")}, +${NUMBER.format(added)} \u2212${NUMBER.format(removed)}`;
  return h("div.about", facts([["Changed", changed ? lines : "nothing"], ["Result", ref], ["Worktree", path]]));
}

function diffLine(line) {
  const tone = { "+": "added", "-": "removed" }[line[0]];
  return tone ? h("span", { class: tone }, line) : line;
}

function comparison(jobs) {
  const ran = jobs.filter((job) => isFinished(job) && job.agent_name);
  const byAgent = groupBy(ran, (job) => [job.agent_name, job.model].filter(Boolean).join(DOT));
  if (byAgent.size < 2) return null;
  const row = ([name, its]) => {
    const sum = (field) => NUMBER.format(its.reduce((total, job) => total + job[field], 0));
    const passed = its.filter((job) => job.status === "succeeded").length;
    const cells = [`${passed} of ${its.length}`, clock(median(its.map((job) => job.elapsed))), sum("tokens"), cost(its), sum("stops")];
    return h("tr", { key: name }, h("th", { scope: "row" }, name), cells.map((cell, index) => h("td.number", { "data-label": COMPARED[index] }, cell)));
  };
  const head = h("tr", h("th", { scope: "col" }, "Agent"), COMPARED.map((name) => h("th.number", { scope: "col" }, name)));
  return h("section.agents", h("h2", "Agents"), h("table.card", h("thead", head), h("tbody", [...byAgent].map(row))));
}

const COMPARED = ["Passed", "Median time", "Tokens", "Cost", "Stops"];
