// Builds elements and formats numbers. Strings only ever become text nodes, so no text is read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null && child !== "") node.append(child);
  }
  return node;
}

/** `selector` is a tag with its classes, as in "p.note". An attribute that is a function listens for that event. */
function el(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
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
const fixed = (value, digits) => (value == null ? NONE : value.toFixed(digits).replace("-", "−"));
const brief = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 4 }).replace("-", "−");
const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;
const distinct = (values) => [...new Set(values)];
const sum = (values) => values.reduce((total, value) => total + value, 0);
const spoken = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());

const emptyState = (title, advice) => el("div.empty", null, el("strong", null, title), el("p", null, advice));

/** The first `left` columns hold text, and the rest figures. */
function table(header, rows, left, rowClass = () => false) {
  const cells = (tag, row) => row.map((cell, index) => el(tag, { class: index >= left && "figure" }, cell));
  const body = rows.map((row, index) => el("tr", { class: rowClass(index) }, cells("td", row)));
  const head = el("thead", null, el("tr", null, cells("th", header)));
  return el("div.scroll", null, el("table", null, head, el("tbody", null, body)));
}

/** A column is its heading and a function from an item to its cell, or false to leave it out. */
function tableOf(items, columns, left, rowClass = () => false) {
  const shown = columns.filter(Boolean);
  const header = shown.map(([heading]) => heading);
  const rows = items.map((item) => shown.map(([, cell]) => cell(item)));
  return table(header, rows, left, (index) => rowClass(items[index]));
}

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

/** Draws a long list a page at a time, since a browser crawls with thousands of rows. */
function paged(items, draw, size = 100) {
  const holder = el("div");
  const show = (count) => {
    const more = el("button.more", { click: () => show(count + 2 * size) }, `Show more of ${whole(items.length)}`);
    replace(holder, draw(items.slice(0, count)), count < items.length && more);
  };
  show(size);
  return holder;
}

/** A folded part whose content is built when it is first opened. */
function folded(title, build) {
  const details = el("details", null, el("summary", null, title));
  details.addEventListener("toggle", () => fill(details, null, [build()]), { once: true });
  return details;
}
