// Text that the supervisor has clipped, which can be opened whole.

const opened = new Set(); // the refs that a person has asked to see

const refOf = (holder, name) => holder.cut?.[name];
const isShownWhole = (holder, name) => !refOf(holder, name) || (opened.has(refOf(holder, name)) && model.wholes.has(refOf(holder, name)));

async function openWhole(ref) {
  opened.add(ref);
  const why = recording ? "this report had no room for it" : await request("whole", { ref });
  if (!model.wholes.has(ref)) say(`${sentence(why)}. To see it, run: ${model.status.reopen ?? "supervisor ui"}`, "bad");
  redraw();
}

function longText(selector, holder, name, props = {}) {
  const ref = refOf(holder, name);
  const isWhole = isShownWhole(holder, name);
  return [
    h(selector, { key: name, ...props }, ref && isWhole ? model.wholes.get(ref) : holder[name]),
    !isWhole && button("Show all of it", () => openWhole(ref), { key: name, class: "whole" }),
  ];
}
