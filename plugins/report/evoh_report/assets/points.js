// Draws charts of points with their intervals: scatter plots, groups by category, and sweeps.

const CROWD = 40;
const SAME_SPOT = 4;

function pointScale(chart) {
  if (chart.categories.length) return bandScale(chart.categories, ACROSS);
  const values = chart.series.flatMap((each) => each.x);
  const [low, high] = extent(values);
  if (!chart.joined) return linearScale([0, high * 1.05], ACROSS);
  const margin = 0.08 * (high - low);
  return linearScale([low - margin, high + margin], ACROSS, { round: false, integer: values.every(Number.isInteger) });
}

function drawPoints(chart) {
  const named = chart.categories.length > 0;
  const [x, y] = [pointScale(chart), linearScale(valueRange(chart), UPWARD)];
  const slot = named ? x(1) - x(0) : 0;
  const spacing = chart.joined
    ? Math.min(5, 30 / chart.series.length)
    : slot * Math.min(0.18, 0.75 / chart.series.length);
  const size = chart.series.length * chart.categories.length > CROWD ? 0.6 : 1;
  const points = chart.series.flatMap((series, place) => {
    const shift = spacing * (place - (chart.series.length - 1) / 2);
    return series.x.map((value, index) => ({ series, index, value, x: x(value) + shift, y: y(series.y[index]) }));
  });
  const whisker = ({ series: { low, high, style }, index, x }) =>
    low[index] != null &&
    svg("path", {
      class: "whisker",
      d: `M${x} ${Math.min(y(low[index]), UPWARD[0])}V${y(high[index])}`,
      stroke: style.colour,
    });
  const seeds = ({ series, index, x }) =>
    series.seeds[index]
      ?.filter((value) => value != null)
      .map((value) => svg("circle", { class: "seed", cx: x, cy: y(value), r: 2, fill: series.style.colour }));
  const join = (depth, place) => {
    const own = points.filter((point) => point.series === chart.series[place]);
    return stroke(`M${own.map((point) => `${point.x} ${point.y}`).join("L")}`, chart.series[place].style, depth);
  };
  const piles = pilesOf(points, named || chart.joined ? 0.5 : SAME_SPOT);
  // In a pile, each marker is larger than the one in front of it, so that all of them show.
  const grown = (pile, depth) => size * (1 + Math.min(0.6, 2.4 / pile.length) * (pile.length - 1 - depth));
  const markers = piles.map((pile) =>
    pile.map((point, depth) => marker(point.series.style, point.x, point.y, grown(pile, depth))),
  );
  const marks = [
    chart.front.length > 0 && svg("path", { class: "front", d: paretoPath(points) }),
    points.map(whisker),
    points.map(seeds),
    chart.joined && depths(chart.series, y).map(join),
    markers,
  ];
  const picture = canvas(chart, FRAME.height, axes(chart, x, y), marks);
  const where = ({ value }) => (named ? chart.categories[value] : figure(value, chart.x_digits));
  const lines = (pile) =>
    distinct(pile.map(where)).map((text) => [
      readoutLine(chart.x_label, text),
      pile.filter((point) => where(point) === text).map((point) => seriesLine(chart, point.series, point.index)),
    ]);
  const stop = (pile) => {
    const [{ x, y }] = pile;
    return { x, y, top: y - 16, rule: `M${x - 10} ${y}a10 10 0 1 0 20 0a10 10 0 1 0-20 0`, lines: () => lines(pile) };
  };
  return [
    picture,
    readout(
      picture,
      piles.map(stop).sort((a, b) => a.x - b.x),
    ),
  ];
}

/** Steps through the points that no other beats, from the cheapest on. On the page, a smaller y is more. */
function paretoPath(points) {
  const front = [];
  for (const point of points.toSorted((a, b) => a.x - b.x || a.y - b.y)) {
    if (!front.length || point.y < front.at(-1).y) front.push(point);
  }
  return `${front.map(({ x, y }, index) => (index ? `H${x}V${y}` : `M${x} ${y}`)).join("")}H${ACROSS[1]}`;
}

/** Groups the points that lie within `distance` of a group's first. */
function pilesOf(points, distance) {
  const piles = [];
  for (const point of points) {
    const pile = piles.find(([first]) => Math.hypot(first.x - point.x, first.y - point.y) <= distance);
    if (pile) pile.push(point);
    else piles.push([point]);
  }
  return piles;
}
