// The frame, the address bar and the keyboard.

const LINKS = {
  connecting: ["Connecting", "quiet"],
  live: ["Live", "good"],
  lost: ["Reconnecting", "warn", "The supervisor does not answer, so we cannot tell how its open jobs stand. We keep trying. One that is started again has a new address."],
  ended: ["Finished", "quiet", "The supervisor has finished."],
};
const app = document.getElementById("app");
let route = [];
let drawing = false;
let afterDraw = null;

function readRoute() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function subscribe() {
  watch(route[0] === "job" ? route[1] : null);
  if (route[0] === "tools") fetchTools();
}

function navigate() {
  const before = route;
  route = readRoute();
  const moved = route[0] !== before[0] || route[1] !== before[1];
  if (moved) {
    Object.assign(filter, { rows: ROWS, failedOnly: false, allFiles: false });
    subscribe();
    setSlack(0, 0);
    scrollTo(0, 0);
    app.querySelector("main")?.focus({ preventScroll: true });
  }
  afterDraw = route[0] === "job" && route[2] ? showChoice : null;
  redraw();
}

// True once it is done, which is not before the job's page has come.
function showChoice() {
  const chosen = app.querySelector("li.chosen");
  chosen?.scrollIntoView({ block: "nearest" });
  return Boolean(chosen);
}

// The choice is in the address, so that a link can point at one decision.
function choose(name) {
  location.replace(name === route[2] ? link("job", route[1]) : link("job", route[1], name));
}

function page() {
  if (!model.status.now) return h("p.card.empty", "Connecting");
  if (route[0] === "job") return jobPage(route[1], route[2]);
  if (route[0] === "conversation") return conversationPage(route[1]);
  return route[0] === "tools" ? toolsPage() : overviewPage();
}

function draw() {
  const [label, tone, notice] = LINKS[model.link] ?? [`Report of ${moment(model.status.now)}`, "quiet"];
  const asks = model.link === "live" ? model.status.asks + model.status.gates.length : 0;
  const tab = (name, href, current, ...more) => h("a", { href, "aria-current": current ? "page" : null }, name, more);
  const focused = document.activeElement;
  const flag = model.link === "lost" ? "unknown" : asks;
  const reopen = model.status.reopen && [" To open its store, run: ", h("code", model.status.reopen)];
  document.title = `${flag ? `(${flag}) ` : ""}supervisor`;
  patch(app, [
    h(
      "header",
      h("span.brand", "supervisor"),
      h("nav", tab("Overview", "#/", !route[0]), tab("Tools", "#/tools", route[0] === "tools"), asks > 0 && h("a.count", { href: "#/" }, `${asks} waiting`)),
      h("span.badge.link", { class: tone, role: "status" }, label),
    ),
    h("main", { tabindex: -1 }, notice && h("p.banner.notice", { class: tone }, notice, reopen), h("div", { key: route.slice(0, 2) }, page())),
    h("footer.dim", [["j", "next"], ["k", "previous"], ["/", "find"], ["Esc", "back"]].map(([key, does]) => h("span", h("kbd", key), does))),
    h("div.toast", { role: "alert" }, toast && h("p", { class: toast.tone }, toast.text)),
  ]);
  // A row that moves loses focus, and one that goes would leave the keyboard nowhere.
  if (focused !== document.activeElement) (focused.isConnected ? focused : app.querySelector("main")).focus({ preventScroll: true });
}

// However fast messages come, drawing leaves most of the time to the person.
function redraw() {
  if (drawing) return;
  drawing = true;
  setTimeout(() => {
    const began = performance.now();
    drawing = false;
    steadily(draw);
    if (afterDraw?.()) afterDraw = null;
    redraw.notBefore = performance.now() + 3 * (performance.now() - began);
  }, (redraw.notBefore ?? 0) - performance.now());
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key !== "Escape") return;
    if (event.target.type === "search") setFilter({ text: "" });
    app.querySelector("main").focus({ preventScroll: true });
  } else if (event.key === "j" || event.key === "k") {
    const steps = [...app.querySelectorAll("[data-step]")];
    const here = steps.findIndex((step) => step.closest("tr, li, article").contains(event.target));
    steps[here < 0 ? 0 : here + (event.key === "j" ? 1 : -1)]?.focus();
  } else if (event.key === "/" && app.querySelector("input[type=search]")) {
    event.preventDefault();
    app.querySelector("input[type=search]").focus();
  } else if (event.key === "Escape") {
    if (route[2]) choose(route[2]);
    else location.hash = "#/";
  }
}

addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
navigate();
if (recording) {
  recording.forEach(receive);
} else {
  connect();
  setInterval(checkLink, 500);
  setInterval(() => document.hidden || redraw(), 1000);
  setInterval(() => route[0] === "tools" && !document.hidden && fetchTools(), 5000);
}
