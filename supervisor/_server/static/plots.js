// For each command: how long its calls took, against its deadline.

const PLOTTED = 150; // calls of one command
const MOST_PLOTS = 24;

// Logarithmic, since a call of a second and a ceiling of an hour must share one axis.
function logScale(most) {
  const squeeze = (seconds) => Math.log1p(seconds / 0.25);
  const scale = (seconds) => squeeze(seconds) / squeeze(most);
  const ticks = most > 60 ? [1, 10, 60, 600, 3600, 36000] : [1, 3, 10, 30];
  scale.ticks = [0, ...ticks.filter((tick) => tick <= most)];
  return scale;
}

const hasEnded = (call) => call.deadline && !["running", "denied"].includes(call.status);

// Calls that share an estimate are drawn together. A key is a project, a tool, a kind and a command.
const estimateKey = (call) => call.deadline.key || `\t${call.tool}\t\t`;

function commandName(key) {
  const [tool, , command] = key.split("\t").slice(-3);
  return command ? `${tool}: ${command === "&" ? "in the background" : command}` : tool;
}

function plotList(plots, line) {
  const key = (tone, label) => h("span", h("i.dot", { class: tone }), label);
  return [
    h("p.legend", key("good", "ok"), key("warn", "error or timeout"), key("bad", "stopped or cut off"), h("span", h("i.dash"), line)),
    h("div.plots", plots.slice(0, MOST_PLOTS).map((plot) => commandPlot(...plot))),
    plots.length > MOST_PLOTS && h("p.dim", `These are the ${MOST_PLOTS} most used of ${count(plots.length, "command")}.`),
  ];
}

// For one job, in which each call is drawn against the deadline that it was given.
function toolPlots(calls) {
  const groups = [...groupBy(calls.filter(hasEnded), estimateKey)].sort((a, b) => b[1].length - a[1].length);
  return groups.length ? plotList(groups, "its deadline") : null;
}

function caption(all, calls, estimate) {
  const total = calls.length < PLOTTED ? all.length : Math.max(all.length, estimate?.samples ?? 0);
  const drawn = calls.length < total ? `the last ${calls.length} of ${count(total, "call")}` : count(total, "call");
  const usual = estimate?.samples > 0 && `usually ${duration(estimate.srtt)} \u00b1 ${duration(estimate.rttvar)}`;
  const next = estimate && `next deadline ${duration(estimate.deadline)} (${estimate.basis})`;
  return [drawn, all.length > 0 && `median ${duration(median(all.map((call) => call.duration)))}`, usual, next].filter(Boolean).join(DOT);
}

function commandPlot(key, all, estimate) {
  const calls = all.slice(-PLOTTED);
  const tool = commandName(key);
  const deadlines = estimate ? [estimate.deadline] : calls.map((call) => call.deadline.seconds);
  const scale = logScale(1.4 * largest([...deadlines, ...calls.map((call) => call.duration)], 1));
  const [left, right, top, bottom] = [48, 392, 8, 142];
  const x = (share) => (left + (right - left) * share).toFixed(1);
  const y = (seconds) => (bottom - (bottom - top) * scale(seconds)).toFixed(1);
  const steps = deadlines.map((seconds, index) => `${index ? "V" : `M${left} `}${y(seconds)}H${x((index + 1) / deadlines.length)}`);
  const words = caption(all, calls, estimate);
  const dot = (call, index) =>
    h(
      "a",
      { href: link("job", call.job, call.seq), tabindex: -1 },
      h("title", `${call.input.slice(0, 80)}\n${stateWords(call.status)[0]} after ${duration(call.duration)}, deadline ${duration(call.deadline.seconds)}`),
      h("circle", { class: stateWords(call.status)[1], cx: x((index + 0.5) / calls.length), cy: y(call.duration), r: calls.length > 40 ? 2.5 : 4 }),
    );
  return h(
    "figure.card",
    { key },
    h("figcaption", h("strong.line", tool), estimate && h("span.dim.line", estimate.project), h("span.dim", words)),
    h(
      "svg",
      { viewBox: "0 0 400 150", role: "img", "aria-label": `${tool}: ${words}` },
      scale.ticks.map((tick) => [
        h("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
        h("text", { x: left - 6, y: y(tick), dy: "0.35em" }, duration(tick)),
      ]),
      h("path", { d: steps.join("") }),
      calls.map(dot),
    ),
  );
}

const fetchTools = () => request("tools", { command: filter.command });

function chooseCommand(command) {
  setFilter({ command });
  fetchTools();
}

// The estimates that `supervisor deadlines` lists, each with the latest calls that it was learned from.
function toolsPage() {
  const byKey = groupBy((model.tools ?? []).filter(hasEnded), estimateKey);
  const all = model.estimates.map((estimate) => [estimate.key, byKey.get(estimate.key) ?? [], estimate]);
  const plots = all.filter(([key]) => !filter.command || key === filter.command);
  const option = (value, label) => h("option", { key: value, value, selected: value === filter.command ? "" : null }, label);
  const chooser = h(
    "select",
    { "aria-label": "Command", onchange: (event) => chooseCommand(event.target.value) },
    option("", "All commands"),
    all.map(([key, , { project }]) => option(key, `${commandName(key)} in ${project}`)),
  );
  const about = "What has been learned of each command, with its latest calls, oldest first. Choose a point to see its call.";
  return [
    h("div.title", h("div", h("h1", "Tools"), h("p.dim", about)), all.length > 0 && chooser),
    plots.length ? plotList(plots, "the next deadline") : h("p.card.empty", "Nothing has been learned yet."),
  ];
}
