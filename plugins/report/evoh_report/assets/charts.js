// Draws the charts that charts.py describes, as SVG.

const FRAME = { width: 440, height: 280, left: 64, right: 14, top: 10, bottom: 54 };
const MARKERS = [
  "M-3.8 0a3.8 3.8 0 1 0 7.6 0a3.8 3.8 0 1 0-7.6 0",
  "M-3.4-3.4h6.8v6.8h-6.8z",
  "M0-4.6l4.4 7.8h-8.8z",
  "M0-4.8l4.6 4.8l-4.6 4.8l-4.6-4.8z",
  "M0 4.6l4.4-7.8h-8.8z",
];
const DASHES = [null, "6 3", "1.5 3", "6 3 1.5 3"];
const FEW_POINTS = 12;
const SAME_HEIGHT = 1.5;
const NEARLY_ALL = 0.8;
const BAR_ROW = 34;
const BAR_THICKNESS = 12;
const LETTER_WIDTH = 6.2;

function chartSection(section) {
  const grid = () => el("div.charts", null, section.charts.map(chartFigure));
  if (section.folded) return el("section", null, keptFold(section.title, section.title, grid));
  const plot = section.plot && el("code.plot-name", { title: "Its name for evoh report --plot" }, section.plot);
  return el("section", null, el("h2", null, section.title, plot), grid());
}

/** By chart. A series stays hidden while the reader is in another view. */
const hiddenSeries = new Map();

/** A click on the legend hides a series, and the axes fit the rest. */
function chartFigure(chart) {
  const hidden = hiddenSeries.get(chart) ?? new Set();
  hiddenSeries.set(chart, hidden);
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
    el(
      "button",
      { click: toggle(each), "aria-pressed": String(!hidden.has(each)) },
      swatch(chart.kind, each),
      each.name,
    ),
  );
  draw();
  const name = el("code.plot-name", { title: "Its name for evoh report --plot" }, chart.name);
  const caption = el("figcaption", null, chart.caption, name);
  const parts = [el("h3", null, chart.title), plot, chart.legend && el("div.legend", null, keys), caption];
  return el("figure.chart", { "data-name": chart.name }, parts);
}

function swatch(kind, { style }) {
  const marks = {
    lines: [stroke("M0 6h18", style), marker(style, 9, 6)],
    points: marker(style, 9, 6),
    bars: svg("rect", { x: 4, y: 1, width: 10, height: 10, rx: 1.5, fill: style.colour }),
  };
  return svg("svg", { width: 18, height: 12, "aria-hidden": "true" }, marks[kind]);
}

function stroke(d, { colour, dash }, depth = 0) {
  return svg("path", {
    d,
    class: "line",
    stroke: colour,
    "stroke-width": 1.8 + 3 * depth,
    "stroke-dasharray": DASHES[dash],
  });
}

function marker(style, x, y, size = 1) {
  const transform = `translate(${x} ${y}) scale(${size})`;
  return svg("path", { class: "marker", d: MARKERS[style.shape], transform, fill: style.colour });
}

const hint = (text) => text && svg("title", null, text);
/** Cuts the middle out, since names tend to differ at their ends. */
const shortened = (text, most) =>
  text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text;

function canvas(chart, height, ...children) {
  const attributes = { viewBox: `0 0 ${FRAME.width} ${height}`, role: "img", "aria-label": chart.title, tabindex: 0 };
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
      shortened(text, slanted ? 12 : Math.max(room, 12)),
      hint(text),
    );
    const count = !slanted && chart.counts[value];
    return [
      svg("path", { class: "axis", d: `M${x(value)} ${base}v4` }),
      label,
      count && svg("text", { class: "count", x: x(value), y: base + 30, "text-anchor": "middle" }, count),
    ];
  };
  const yTick = ({ value, text }) => [
    svg("path", { class: value === 0 ? "axis" : "grid", d: `M${left} ${y(value)}H${width - right}` }),
    svg("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, text),
  ];
  const upright = `translate(12 ${(top + base) / 2}) rotate(-90)`;
  return [
    y.ticks.map(yTick),
    x.ticks.map(xTick),
    !slanted &&
      svg(
        "text",
        { class: "label", x: (left + width - right) / 2, y: base + (chart.counts.length ? 48 : 38) },
        chart.x_label,
      ),
    svg("text", { class: "label", transform: upright }, shortened(chart.y_label, 36)),
  ];
}

const ACROSS = [FRAME.left, FRAME.width - FRAME.right];
const UPWARD = [FRAME.height - FRAME.bottom, FRAME.top];

/** For each series, how many later ones lie over nearly all of it. Drawn that much wider, it shows around them. */
function depths(series, y) {
  const heights = series.map((each) => new Map(each.x.map((x, index) => [x, y(each.y[index])])));
  const covered = (own, front) => [...own].filter(([x, height]) => Math.abs(front.get(x) - height) < SAME_HEIGHT);
  const hides = (own) => (front) => covered(own, front).length > NEARLY_ALL * own.size;
  return heights.map((own, place) => heights.slice(place + 1).filter(hides(own)).length);
}

function drawLines(chart) {
  const steps = distinct(chart.series.flatMap((each) => each.x));
  const x = linearScale(extent(steps), ACROSS, { round: false, integer: true, count: 6 });
  const y = linearScale(valueRange(chart), UPWARD);
  const points = (each, values) =>
    values.flatMap((value, index) => (value == null ? [] : `${x(each.x[index]).toFixed(1)} ${y(value).toFixed(1)}`));
  const band = (each) => {
    const outline = [...points(each, each.low), ...points(each, each.high).reverse()];
    return outline.length > 0 && svg("path", { class: "band", d: `M${outline.join("L")}z`, fill: each.style.colour });
  };
  const line = (depth, place) => {
    const each = chart.series[place];
    // The last point always has its marker, so that lines can be told apart without colour.
    const marked = (index) => each.x.length <= FEW_POINTS || index === each.x.length - 1;
    return [
      stroke(`M${points(each, each.y).join("L")}`, each.style, depth),
      each.x.map((step, index) => marked(index) && marker(each.style, x(step), y(each.y[index]), 1 + 0.5 * depth)),
    ];
  };
  const marks = [chart.series.map(band), depths(chart.series, y).map(line)];
  const picture = canvas(chart, FRAME.height, axes(chart, x, y), marks);
  const stop = (step) => ({
    x: x(step),
    top: FRAME.top,
    rule: `M${x(step)} ${UPWARD[0]}V${UPWARD[1]}`,
    lines: () => [
      readoutLine(chart.x_label.split(" ")[0], whole(step)),
      chart.series.filter((each) => each.x.includes(step)).map((each) => seriesLine(chart, each, each.x.indexOf(step))),
    ],
  });
  return [picture, readout(picture, steps.sort((a, b) => a - b).map(stop))];
}

/** Each bar lies under its name, which so has the chart's whole width. */
function drawBars(chart) {
  const [left, right] = [12, FRAME.width - 40];
  const base = FRAME.top + chart.categories.length * BAR_ROW;
  const totals = chart.categories.map((_, row) => sum(chart.series.map((each) => each.y[row])));
  const x = linearScale([0, extent(totals)[1]], [left, right], { count: 4 });
  const top = (index) => FRAME.top + index * BAR_ROW + 16;
  const row = (name, index) => {
    let end = 0;
    const parts = chart.series.map((each) => {
      const [from, to] = [x(end), x((end += each.y[index]))];
      const box = { class: "stack", x: from, y: top(index), width: to - from, height: BAR_THICKNESS };
      return svg("rect", { ...box, fill: each.style.colour });
    });
    const label = svg("text", { class: "bar-name", x: left + 4, y: top(index) - 4 }, shortened(name, 68));
    return [parts, label, svg("text", { x: x(end) + 4, y: top(index) + 10 }, figure(end, chart.digits))];
  };
  const tick = ({ value, text }) => [
    svg("path", { class: value === 0 ? "axis" : "grid", d: `M${x(value)} ${FRAME.top}V${base}` }),
    svg("text", { x: x(value), y: base + 15, "text-anchor": "middle" }, text),
  ];
  const label = svg("text", { class: "label", x: (left + right) / 2, y: base + 36 }, chart.y_label);
  const picture = canvas(chart, base + 44, x.ticks.map(tick), chart.categories.map(row), label);
  const stop = (name, index) => ({
    y: top(index),
    top: top(index) - 16,
    rule: `M${left} ${top(index) + BAR_THICKNESS + 2}H${right}`,
    lines: () => [readoutLine(name), chart.series.map((each) => seriesLine(chart, each, index))],
  });
  return [picture, readout(picture, chart.categories.map(stop))];
}
