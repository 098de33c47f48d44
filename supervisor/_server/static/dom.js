// Describe the page as plain objects, and patch the real one to match.
// Patching keeps focus, selection and typed text. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
// Escape sequences, and the overrides that could make a command read as another.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

// h("p.note", {title: "..."}, "text", [more]). Children that are null, false or "" are left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const props = first?.constructor === Object && !first.tag ? children.shift() : {};
  return {
    tag,
    key: `${selector} ${props.key ?? ""}`,
    props: { ...props, key: null, class: [...classes, props.class].filter(Boolean).join(" ") || null },
    children: children.flat(Infinity).filter((child) => child || child === 0),
  };
}

function patch(parent, wanted) {
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!spare.has(node.key)) spare.set(node.key, []);
    spare.get(node.key).push(node);
  }
  const nodes = wanted.map((item) => spare.get(item.key)?.pop() ?? create(parent, item));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    update(node, wanted[index]);
  });
}

function create(parent, item) {
  if (!item.tag) return document.createTextNode("");
  const drawn = item.tag === "svg" || parent.namespaceURI === SVG;
  const node = drawn ? document.createElementNS(SVG, item.tag) : document.createElement(item.tag);
  node.key = item.key;
  return node;
}

function update(node, item) {
  if (node.item === item) return;
  const before = node.item?.props ?? {};
  node.item = item;
  if (!item.tag) {
    node.data = String(item).replaceAll("\r\n", "\n").replace(UNSAFE, "\ufffd");
    return;
  }
  for (const name in { ...before, ...item.props }) {
    const value = item.props[name];
    if (value === before[name]) continue;
    if (name.startsWith("on")) node[name] = value ?? null;
    else if (name === "value" && "value" in node) node.value = value;
    else if (name === "style") node.style.cssText = value ?? "";
    else if (value === null || value === undefined) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  // A log keeps to its end, unless the reader has scrolled back.
  const follow = "data-follow" in item.props && node.scrollHeight - node.scrollTop - node.clientHeight < 30;
  patch(node, item.children);
  if (follow) node.scrollTop = node.scrollHeight;
  // A box opens at its mark, or else at its end. After that it is the reader's to scroll.
  if (item.props["data-opens"] !== before["data-opens"]) {
    node.scrollTop = node.querySelector("mark") ? node.querySelector("mark").offsetTop - 40 : node.scrollHeight;
  }
}

function button(label, onclick, props = {}) {
  return h("button", { type: "button", onclick, ...props }, label);
}

function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));
}

function groupBy(items, name) {
  const groups = new Map();
  for (const item of items) {
    const key = name(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const percent = (share) => `${(100 * Math.max(0, Math.min(1, share))).toFixed(2)}%`;
const largest = (numbers, least) => numbers.reduce((most, number) => Math.max(most, number), least);
