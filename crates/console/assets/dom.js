// Building and updating elements. A string only ever becomes a text node or an attribute's value.

const SVG_TAGS = new Set(["svg", "path"]);

const flatten = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(child)));

/** An element, such as `h("a.crumb", { href }, "Topics")`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.some(Boolean)) element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flatten(children));
  return element;
}

/** Makes `parent` hold the like of `children`, keeping the nodes that it can, and so focus and selection. */
export function fill(parent, ...children) {
  const fresh = flatten(children);
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
  fresh.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) update(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
}

function update(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  old.onclick = fresh.onclick;
  fill(old, [...fresh.childNodes]);
}

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const ICONS = {
  overview: "M3 12h4l3-7 4 14 3-7h4",
  topics: "M4 6h10M4 12h16M4 18h13",
  groups: "M9 5a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM3 20c0-7 12-7 12 0M16 5c4 1 4 5 0 6M18 15c2 1 3 3 3 5",
  "dead-letters": "M3 6h18v13H3zM3 7l9 7 9-7",
  timers: `${RING}M12 7v5l3 2`,
  transactions: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
  exchanges: "M3 12h18M7 12c6 0 4-7 10-7h4M7 12c6 0 4 7 10 7h4",
  good: `${RING}M8 12.5l3 3 5-6`,
  warn: "M12 4l9 16H3zM12 10v4M12 17v.1",
  bad: `${RING}M12 8v5M12 16v.1`,
};

export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

export const href = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
export const link = (section, name) => h("a", { href: href(section, name) }, name);
export const links = (section, names) => names.map((name, at) => [at > 0 && ", ", link(section, name)]);
export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const muted = (text) => h("span.muted", text);
export const button = (text, onclick, kind = "") => h(`button.${kind}`, { type: "button", onclick }, text);

/** `back` is the title and the address of the page above. */
export function heading({ title, about, back, actions }) {
  document.title = `${title} · Stratalog`;
  const crumb = back && h("a.crumb", { href: back[1] }, `‹ ${back[0]}`);
  return h("div.heading", h("div", crumb, h("h1", title), about && h("p", about)), h("div.row", actions));
}

export function notice(tone, title, lines = []) {
  const text = h(
    "div",
    h("strong", title),
    lines.map((line) => h("p", line)),
  );
  return h(`div.notice.${tone}`, { role: tone === "bad" && "alert" }, icon(tone), text);
}

export const stat = (label, value, note, tone = "") => h("div.card.stat", h("span", label), h(`strong.${tone}`, value), h("span", note));

/** A list of names and values, without those that have none. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export const field = (label, control) => h("label.field", label, control);

export function select(name, options) {
  return h(
    "select",
    { name },
    options.map(([value, text]) => h("option", { value }, text)),
  );
}

/** Buttons of which one is pressed. `options` are pairs of a value and its text. */
export function choices(options, chosen, onChoose) {
  const element = h("div.choices");
  const show = (current) => {
    const choice = ([value, text]) => {
      const onclick = () => {
        show(value);
        onChoose(value);
      };
      return h("button", { type: "button", "aria-pressed": String(value === current), onclick }, text);
    };
    fill(element, options.map(choice));
  };
  show(chosen);
  return element;
}
