// Builds elements and formats numbers. Strings only ever become text nodes, so no text is read as markup.

/** Control characters, and those that reorder a line, are written as their codes, as `evoh.printable` writes them. */
function inert(text) {
  const code = (point) => (point < 256 ? "\\x" : "\\u") + point.toString(16).padStart(point < 256 ? 2 : 4, "0");
  const obeyed = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;
  return text.replaceAll("\r\n", "\n").replace(obeyed, (character) => code(character.codePointAt(0)));
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child === false || child == null || child === "") continue;
    node.append(typeof child === "string" ? inert(child) : child);
  }
  return node;
}

/** `selector` is a tag with its classes, as in "p.note". An attribute that is a function listens for that event. */
function el(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  return fill(node, attributes, children);
}

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function replace(node, ...children) {
  node.replaceChildren();
  return fill(node, null, children);
}

const NONE = "–";
const whole = (value) => (value == null ? NONE : Math.round(value).toLocaleString("en-US"));

/** An exact tie, such as 10.25, goes to the even digit, as it does in Python and so in the terminal and the tables. */
function fixed(value, digits) {
  if (value == null) return NONE;
  const exact = {
    minimumFractionDigits: digits,
    maximumFractionDigits: digits,
    roundingMode: "halfEven",
    useGrouping: false,
  };
  const text = Number.isInteger(value * 2 ** (digits + 1))
    ? value.toLocaleString("en-US", exact)
    : value.toFixed(digits);
  return text.replace(/^-(?=[0.]*$)/, "").replace("-", "−");
}

const brief = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 4 }).replace("-", "−");
const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;
const distinct = (values) => [...new Set(values)];
const mean = (values) => sum(values) / values.length;
const signed = (value, digits) => (value > 0 ? "+" : "") + fixed(value, digits);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const spoken = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());

const emptyState = (title, advice) => el("div.empty", null, el("strong", null, title), el("p", null, advice));

/** Options are strings, or pairs of a value and its text. */
function choice(label, options, value, changed) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const items = pairs.map(([key, text]) => el("option", { value: key, selected: key === value }, text));
  const select = el("select", { name: label.toLowerCase(), change: () => changed(select.value) }, items);
  return el("label.field", null, el("span", null, label), select);
}

function searchBox(placeholder, value, changed) {
  const input = el("input", { type: "search", name: "text", placeholder, value, input: () => changed(input.value) });
  return el("label.field.wide", null, el("span", null, "Text"), input);
}

/** A folded part whose content is built when it is first opened. */
function folded(title, build) {
  const details = el("details", null, el("summary", null, title));
  details.addEventListener("toggle", () => fill(details, null, [build()]), { once: true });
  return details;
}
