// Axes: round tick values, and the map from data to pixels.

function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

/** `round` widens the range to the nearest ticks. */
function linearScale([low, high], [from, to], { round = true, integer = false, count = 5 } = {}) {
  if (!(high > low)) [low, high] = low === 0 ? [0, 1] : [low - 1, high + 1];
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((each) => each * power >= rough * 0.85) * power, integer ? 1 : 0);
  if (round) [low, high] = [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step];
  const scale = (value) => from + ((value - low) / (high - low)) * (to - from);
  scale.ticks = [];
  for (let index = Math.ceil(low / step - 1e-9); index * step <= high + step * 1e-9; index++) {
    scale.ticks.push({ value: index * step, text: tickText(index * step + 0, Math.max(-low, high)) });
  }
  return scale;
}

function bandScale(names, [from, to]) {
  const scale = (index) => from + ((index + 0.5) / names.length) * (to - from);
  scale.ticks = names.map((text, value) => ({ value, text }));
  return scale;
}

function tickText(value, largest) {
  const size = Math.abs(value);
  if (largest >= 1e4) return value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
  return size && size < 1e-3 ? Number(value.toPrecision(3)).toExponential().replaceAll("-", "−") : brief(value);
}

/** Values that are never negative are measured from zero. */
function valueRange(chart) {
  if (chart.percent) return [0, 100];
  const values = chart.series.flatMap((each) => each.y);
  const ends = chart.series
    .flatMap((each) => [...each.low, ...each.high, ...each.seeds.flat()])
    .filter((value) => value != null);
  const [low, high] = extent([...values, ...ends]);
  if (values.every((value) => value >= 0)) return [0, high];
  return [Math.min(0, low), Math.max(0, high)];
}
