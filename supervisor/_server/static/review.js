// The morning's review: what a job changed, what its check said, and how agents compare.

function review({ result, diff, check_output: output, refusals }) {
  const part = (title, ...content) => h("section.review", { key: title }, h("h2", title), content);
  return [
    refusals?.length > 0 && part("Denied or unanswered", h("pre", { tabindex: 0 }, refusals.join("\n"))),
    output && part("The check's output", h("pre", { tabindex: 0 }, uncoloured(output))),
    result && part("Changes", changes(result), diff && patchText(diff)),
  ];
}

function changes({ ref, path, changed, added, removed }) {
  const lines = `${count(changed, "file")}, +${NUMBER.format(added)} \u2212${NUMBER.format(removed)}`;
  return h("div.about", facts([["Changed", changed ? lines : "nothing"], ["Result", ref], ["Worktree", path]]));
}

function patchText({ text, note }) {
  return [text && h("pre.diff", { tabindex: 0 }, text.split(/(?<=\n)/).map(diffLine)), note && h("p.dim", note)];
}

function diffLine(line) {
  const tone = { "+": "added", "-": "removed" }[line[0]];
  return tone ? h("span", { class: tone }, line) : line;
}

const COMPARED = ["Passed", "Mean time", "Tokens", "Cost", "Stops"];
const compared = { batch: null, cursor: null };

// With no batch chosen, the latest one is compared.
const comparedBatch = () => chosenBatch() || model.status.batches[0]?.name;

// The supervisor works out the figures, so that they are those of `supervisor report`.
function refreshComparison() {
  const batch = comparedBatch();
  if (model.link !== "live" || (batch === compared.batch && model.cursor === compared.cursor)) return;
  Object.assign(compared, { batch, cursor: model.cursor });
  // A batch that compares agents has the agent's name in each id, after an "@".
  if (currentJobs().some((job) => job.batch === batch && job.id.includes("@"))) request("compare", { batch });
}

function comparison() {
  const { batch, agents } = model.comparison;
  if (batch !== comparedBatch() || !agents.length) return null;
  const row = ({ agent, jobs, passed, seconds, tokens, price, stops }) => {
    const cells = [`${passed} of ${jobs}`, clock(seconds), NUMBER.format(tokens), price, NUMBER.format(stops)];
    return h("tr", { key: agent }, h("th", { scope: "row" }, agent), cells.map((cell, index) => h("td.number", { "data-label": COMPARED[index] }, cell)));
  };
  const head = h("tr", h("th", { scope: "col" }, "Agent"), COMPARED.map((name) => h("th.number", { scope: "col" }, name)));
  return h("section.agents", h("h2", "Agents"), !chosenBatch() && h("p.dim", `In the batch ${batch}`), h("table.card", h("thead", head), h("tbody", agents.map(row))));
}
