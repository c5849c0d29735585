// Draws the charts that charts.py describes, as SVG.

const FRAME = { width: 440, height: 270, left: 64, right: 14, top: 10, bottom: 44 };
const MARKERS = [
  "M-3.8 0a3.8 3.8 0 1 0 7.6 0a3.8 3.8 0 1 0-7.6 0",
  "M-3.4-3.4h6.8v6.8h-6.8z",
  "M0-4.6l4.4 7.8h-8.8z",
  "M0-4.8l4.6 4.8l-4.6 4.8l-4.6-4.8z",
  "M0 4.6l4.4-7.8h-8.8z",
];
const DASHES = [null, "6 3", "1.5 3", "6 3 1.5 3"];
const FEW_POINTS = 12;
const CROWD = 40;
const LETTER_WIDTH = 6.2;

function chartSection(section) {
  const grid = () => el("div.charts", null, section.charts.map(chartFigure));
  if (section.folded) return el("section", null, folded(section.title, grid));
  return el("section", null, el("h2", null, section.title), grid());
}

/** A click on the legend hides a series, and the axes fit the rest. */
function chartFigure(chart) {
  const hidden = new Set();
  const plot = el("div.plot");
  const draw = () => {
    const shown = { ...chart, series: chart.series.filter((each) => !hidden.has(each)) };
    replace(plot, { lines: drawLines, points: drawPoints, bars: drawBars }[chart.kind](shown));
  };
  const toggle = (each) => (event) => {
    if (!hidden.delete(each) && hidden.size < chart.series.length - 1) hidden.add(each);
    event.currentTarget.setAttribute("aria-pressed", String(!hidden.has(each)));
    draw();
  };
  const keys = chart.series.map((each) =>
    el("button", { click: toggle(each), "aria-pressed": "true" }, swatch(chart.kind, each), each.name),
  );
  draw();
  const caption = chart.caption && el("figcaption", null, chart.caption);
  const parts = [el("h3", null, chart.title), plot, chart.legend && el("div.legend", null, keys), caption];
  return el("figure.chart", { "data-name": chart.name }, parts);
}

function swatch(kind, { style, x }) {
  const marks = {
    lines: [stroke("M0 6h18", style), x.length <= FEW_POINTS && marker(style, 9, 6)],
    points: marker(style, 9, 6),
    bars: svg("rect", { x: 4, y: 1, width: 10, height: 10, rx: 1.5, fill: style.colour }),
  };
  return svg("svg", { width: 18, height: 12, "aria-hidden": "true" }, marks[kind]);
}

const stroke = (d, style) =>
  svg("path", { d, class: "line", stroke: style.colour, "stroke-dasharray": DASHES[style.dash] });

const marker = (style, x, y, tip, size = 1) =>
  svg(
    "path",
    { d: MARKERS[style.shape], transform: `translate(${x} ${y}) scale(${size})`, fill: style.colour },
    hint(tip),
  );

const hint = (text) => text && svg("title", null, text);
/** Cuts the middle out, since names tend to differ at their ends. */
const shortened = (text, most) =>
  text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text;

function canvas(chart, height, ...children) {
  const attributes = { viewBox: `0 0 ${FRAME.width} ${height}`, role: "img", "aria-label": chart.title };
  return svg("svg", attributes, children);
}

function axes(chart, x, y) {
  const { width, height, left, right, top, bottom } = FRAME;
  const base = height - bottom;
  const room = Math.floor((width - left - right) / x.ticks.length / LETTER_WIDTH);
  const slanted = chart.categories.some((name) => name.length > room);
  const xTick = ({ value, text }) => {
    const transform = `translate(${x(value)} ${base + (slanted ? 12 : 17)})${slanted ? " rotate(-28)" : ""}`;
    const label = svg(
      "text",
      { transform, "text-anchor": slanted ? "end" : "middle" },
      shortened(text, 12),
      hint(text),
    );
    return [svg("path", { class: "axis", d: `M${x(value)} ${base}v4` }), label];
  };
  const yTick = ({ value, text }) => [
    svg("path", { class: value === 0 ? "axis" : "grid", d: `M${left} ${y(value)}H${width - right}` }),
    svg("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, text),
  ];
  const upright = `translate(12 ${(top + base) / 2}) rotate(-90)`;
  return [
    y.ticks.map(yTick),
    x.ticks.map(xTick),
    !slanted && svg("text", { class: "label", x: (left + width - right) / 2, y: height - 6 }, chart.x_label),
    svg("text", { class: "label", transform: upright }, shortened(chart.y_label, 36)),
  ];
}

const ACROSS = [FRAME.left, FRAME.width - FRAME.right];
const UPWARD = [FRAME.height - FRAME.bottom, FRAME.top];

function drawLines(chart) {
  const steps = distinct(chart.series.flatMap((each) => each.x));
  const x = linearScale(extent(steps), ACROSS, { round: false, integer: true, count: 6 });
  const y = linearScale(valueRange(chart), UPWARD);
  const points = (each, values) =>
    values.map((value, index) => `${x(each.x[index]).toFixed(1)} ${y(value).toFixed(1)}`);
  const band = (each) => {
    const outline = [...points(each, each.low), ...points(each, each.high).reverse()];
    return outline.length > 0 && svg("path", { class: "band", d: `M${outline.join("L")}z`, fill: each.style.colour });
  };
  const line = (each) => [
    stroke(`M${points(each, each.y).join("L")}`, each.style),
    each.x.length <= FEW_POINTS && each.x.map((step, index) => marker(each.style, x(step), y(each.y[index]))),
  ];
  const picture = canvas(chart, FRAME.height, axes(chart, x, y), chart.series.map(band), chart.series.map(line));
  return [picture, readout(chart, picture, steps, x)];
}

/** Shows each series' value at the step under the pointer. */
function readout(chart, picture, steps, x) {
  const box = el("div.readout", { hidden: true });
  const rule = picture.appendChild(svg("path", { class: "axis" }));
  picture.addEventListener("pointermove", (event) => {
    const bounds = picture.getBoundingClientRect();
    const at = ((event.clientX - bounds.left) / bounds.width) * FRAME.width;
    const step = steps.reduce((best, each) => (Math.abs(x(each) - at) < Math.abs(x(best) - at) ? each : best));
    const value = (each) => el("b", null, brief(each.y[each.x.indexOf(step)]));
    const lines = chart.series.filter((each) => each.x.includes(step));
    replace(box, el("div", null, chart.x_label.split(" ")[0], el("b", null, whole(step))));
    fill(
      box,
      null,
      lines.map((each) => el("div", null, swatch("lines", each), each.name, value(each))),
    );
    rule.setAttribute("d", `M${x(step)} ${UPWARD[0]}V${UPWARD[1]}`);
    box.classList.toggle("left", at > FRAME.width / 2);
    box.hidden = false;
  });
  picture.addEventListener("pointerleave", () => {
    box.hidden = true;
    rule.removeAttribute("d");
  });
  return box;
}

function drawPoints(chart) {
  const named = chart.categories.length > 0;
  const furthest = extent(chart.series.flatMap((each) => each.x))[1];
  const x = named ? bandScale(chart.categories, ACROSS) : linearScale([0, furthest * 1.05], ACROSS);
  const y = linearScale(valueRange(chart), UPWARD);
  const spacing = named ? Math.min(0.18, 0.75 / chart.series.length) : 0;
  const size = chart.series.length * chart.categories.length > CROWD ? 0.6 : 1;
  const marks = chart.series.map((each, place) =>
    each.x.map((value, index) => {
      const at = x(value + spacing * (place - (chart.series.length - 1) / 2));
      const [middle, low, high] = [each.y[index], each.low[index], each.high[index]];
      const where = named ? chart.categories[value] : brief(value);
      const tip = `${each.name}, at ${where}: ${brief(middle)} (${brief(low)} to ${brief(high)})`;
      const whisker = svg("path", { class: "whisker", d: `M${at} ${y(low)}V${y(high)}`, stroke: each.style.colour });
      return [whisker, marker(each.style, at, y(middle), tip, size)];
    }),
  );
  return canvas(chart, FRAME.height, axes(chart, x, y), marks);
}

function drawBars(chart) {
  const names = chart.categories.map((name) => shortened(name, 32));
  const left = 12 + LETTER_WIDTH * extent(names.map((name) => name.length))[1];
  const base = FRAME.top + names.length * (names.length > 6 ? 22 : 34);
  const totals = names.map((_, row) => sum(chart.series.map((each) => each.y[row])));
  const x = linearScale([0, extent(totals)[1]], [left, FRAME.width - 30], { count: 4 });
  const y = bandScale(names, [FRAME.top, base]);
  const thickness = 0.62 * (y(1) - y(0));
  const row = (name, index) => {
    let end = 0;
    const parts = chart.series.map((each) => {
      const [from, to] = [x(end), x((end += each.y[index]))];
      const box = { class: "stack", x: from, y: y(index) - thickness / 2, width: to - from, height: thickness };
      return svg("rect", { ...box, fill: each.style.colour }, hint(`${each.name}: ${brief(each.y[index])}`));
    });
    const label = svg(
      "text",
      { x: left - 8, y: y(index) + 4, "text-anchor": "end" },
      name,
      hint(chart.categories[index]),
    );
    return [parts, label, svg("text", { x: x(end) + 4, y: y(index) + 4 }, fixed(end, 1))];
  };
  const tick = ({ value, text }) => [
    svg("path", { class: value === 0 ? "axis" : "grid", d: `M${x(value)} ${FRAME.top}V${base}` }),
    svg("text", { x: x(value), y: base + 15, "text-anchor": "middle" }, text),
  ];
  const label = svg("text", { class: "label", x: (left + FRAME.width - 30) / 2, y: base + 36 }, chart.y_label);
  return canvas(chart, base + FRAME.bottom, x.ticks.map(tick), names.map(row), label);
}
