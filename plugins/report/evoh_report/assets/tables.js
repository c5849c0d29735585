// Tables. No column is ever out of reach: not in a narrow window, and not on paper.

/** About so many characters of a table fit across an A4 page. */
const LETTERS_ON_PAPER = 106;
const LETTERS_BETWEEN_COLUMNS = 2;
/** A longer name or heading wraps. */
const WIDEST_COLUMN = 26;

/** The first `left` columns hold words, and the rest figures. */
function plainTable(header, rows, left, rowClass = () => false) {
  const kind = (index) => (index < left ? "words" : "figure");
  const head = header.map((name, index) => el("th", { class: kind(index), scope: "col" }, name));
  const cell = (content, index) => el("td", { class: kind(index), "data-column": header[index] }, content);
  const body = rows.map((row, index) => el("tr", { class: rowClass(index) }, row.map(cell)));
  return el("table", null, el("thead", null, el("tr", null, head)), el("tbody", null, body));
}

/** A list of things, such as episodes or edits. */
const table = (header, rows, left, rowClass) => el("div.list", null, plainTable(header, rows, left, rowClass));

/** Rows of figures. In a narrow window it scrolls behind its row names. On paper, columns that do not fit go on below. */
function figureTable(header, rows, left, rowClass) {
  const full = plainTable(header, rows, left, rowClass);
  const box = el("div.figures", { tabindex: 0 }, full);
  const onScreen = el("div.on-screen", null, box, el("p.more-columns", null, "Scroll sideways for more columns →"));
  new ResizeObserver(() => onScreen.classList.toggle("wide", box.scrollWidth > box.clientWidth + 1)).observe(box);
  const block = (columns) => {
    const copy = full.cloneNode(true);
    for (const row of copy.rows) [...row.cells].forEach((cell, index) => columns.includes(index) || cell.remove());
    return copy;
  };
  return [onScreen, el("div.on-paper", { "aria-hidden": "true" }, columnBlocks(full).map(block))];
}

/** The columns of each table on paper. Every one starts with the row names. */
function columnBlocks({ rows }) {
  const letters = (cell) => Math.min(cell.textContent.length, cell.matches("td.figure") ? Infinity : WIDEST_COLUMN);
  const width = (index) => Math.max(...[...rows].map((row) => letters(row.cells[index]))) + LETTERS_BETWEEN_COLUMNS;
  const blocks = [[0]];
  for (let index = 1; index < rows[0].cells.length; index++) {
    const last = blocks.at(-1);
    if (last.length > 1 && sum([...last, index].map(width)) > LETTERS_ON_PAPER) blocks.push([0, index]);
    else last.push(index);
  }
  return blocks;
}

/** A column is its heading and a function from an item to its cell, or false to leave it out. */
function tableOf(items, columns, left, rowClass = () => false, draw = table) {
  const shown = columns.filter(Boolean);
  const header = shown.map(([heading]) => heading);
  const rows = items.map((item) => shown.map(([, cell]) => cell(item)));
  return draw(header, rows, left, (index) => rowClass(items[index]));
}

/** Draws a long list a page at a time, since a browser crawls with thousands of rows. */
function paged(items, draw, size = 100) {
  const holder = el("div");
  const place = placeAt(location.hash);
  const show = (count) => {
    place.rows = count;
    const label = `Show more (${whole(count)} of ${whole(items.length)} are shown)`;
    const click = () => {
      show(count + 2 * size);
      // The button is gone, so the keyboard goes on from the first new row.
      fill(holder.querySelector("tbody").rows[count], { tabindex: -1 }, []).focus({ preventScroll: true });
    };
    const more = el("button.more", { click }, label);
    replace(holder, draw(items.slice(0, count)), count < items.length && more);
  };
  show(Math.max(size, place.rows));
  return holder;
}
