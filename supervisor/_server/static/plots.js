// For each tool: how long its calls took, against the deadline that each was given.

const PLOTTED = 150; // calls of one tool
const MOST_PLOTS = 24;

// Logarithmic, since a call of a second and a ceiling of an hour must share one axis.
function logScale(most) {
  const squeeze = (seconds) => Math.log1p(seconds / 0.25);
  const scale = (seconds) => squeeze(seconds) / squeeze(most);
  const ticks = most > 60 ? [1, 10, 60, 600, 3600, 36000] : [1, 3, 10, 30];
  scale.ticks = [0, ...ticks.filter((tick) => tick <= most)];
  return scale;
}

function toolPlots(calls) {
  const ended = calls.filter((call) => call.deadline && !["running", "denied"].includes(call.status));
  const tools = [...groupBy(ended, (call) => call.tool)].sort((a, b) => b[1].length - a[1].length);
  if (!tools.length) return null;
  const key = (tone, label) => h("span", h("i.dot", { class: tone }), label);
  return [
    h("p.legend", key("good", "ok"), key("warn", "error or timeout"), key("bad", "stopped or cut off"), h("span", h("i.dash"), "deadline")),
    h("div.plots", tools.slice(0, MOST_PLOTS).map(([tool, its]) => toolPlot(tool, its))),
    tools.length > MOST_PLOTS && h("p.dim", `These are the ${MOST_PLOTS} most used of ${count(tools.length, "tool")}.`),
  ];
}

function toolPlot(tool, all) {
  const calls = all.slice(-PLOTTED);
  const scale = logScale(1.4 * largest(calls.flatMap((call) => [call.duration, call.deadline.seconds]), 1));
  const [left, right, top, bottom] = [48, 392, 8, 142];
  const x = (index) => (left + ((right - left) * index) / calls.length).toFixed(1);
  const y = (seconds) => (bottom - (bottom - top) * scale(seconds)).toFixed(1);
  const steps = calls.map((call, index) => `${index ? "V" : `M${left} `}${y(call.deadline.seconds)}H${x(index + 1)}`);
  const median = all.map((call) => call.duration).sort((a, b) => a - b)[all.length >> 1];
  const { seconds, basis } = calls.at(-1).deadline;
  const caption = `${count(all.length, "call")}${DOT}median ${duration(median)}${DOT}last deadline ${duration(seconds)} (${basis})`;
  const dot = (call, index) =>
    h(
      "a",
      { href: link("job", call.job, call.seq), tabindex: -1 },
      h("title", `${call.input.slice(0, 80)}\n${stateWords(call.status)[0]} after ${duration(call.duration)}, deadline ${duration(call.deadline.seconds)}`),
      h("circle", { class: stateWords(call.status)[1], cx: x(index + 0.5), cy: y(call.duration), r: calls.length > 40 ? 2.5 : 4 }),
    );
  return h(
    "figure.card",
    { key: tool },
    h("figcaption", h("strong.line", tool), h("span.dim", caption)),
    h(
      "svg",
      { viewBox: "0 0 400 150", role: "img", "aria-label": `${tool}: ${caption}` },
      scale.ticks.map((tick) => [
        h("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
        h("text", { x: left - 6, y: y(tick), dy: "0.35em" }, duration(tick)),
      ]),
      h("path", { d: steps.join("") }),
      calls.map(dot),
    ),
  );
}

function toolsPage() {
  const about = `The latest ${count(model.tools?.length ?? 0, "call")}, oldest first. Choose a point to see its call.`;
  return [
    h("div.title", h("div", h("h1", "Tools"), h("p.dim", about))),
    toolPlots(model.tools ?? []) ?? h("p.card.empty", "No call has ended yet."),
  ];
}
