// The box that gives a chart's values, by mouse, by touch or with the arrow keys.

const readoutLine = (name, value) => el("div", null, name, el("b", null, value));

/** A figure that the table has gets the table's digits. */
const figure = (value, digits) => (value == null || digits != null ? fixed(value, digits) : brief(value));

function seriesLine(chart, series, index) {
  const text = (value) => figure(value, chart.digits);
  const [low, high, seeds, episodes] = [series.low, series.high, series.seeds, series.episodes].map(
    (each) => each[index],
  );
  const interval = low != null && ` [${text(low)}, ${text(high)}]`;
  const details = [episodes && counted(episodes, "episode"), seeds?.length && `seeds: ${seeds.map(text).join(", ")}`];
  return [
    readoutLine([swatch(chart.kind, series), series.name], [text(series.y[index]), interval]),
    details.some(Boolean) && el("small", null, details.filter(Boolean).join("; ")),
  ];
}

/** Above all that it reads or, where the window has no room for that, below the legend. So it covers neither. */
function placeBox(box, picture, stop) {
  const at = new DOMPoint(stop.x ?? FRAME.width / 2, stop.top).matrixTransform(picture.getScreenCTM());
  const plot = picture.getBoundingClientRect();
  const left = Math.min(at.x - plot.left - box.offsetWidth / 2, plot.width - box.offsetWidth);
  box.style.left = `${Math.max(0, left)}px`;
  const above = at.y - box.offsetHeight - 4;
  const below = picture.closest("figure").querySelector("figcaption").getBoundingClientRect().top;
  box.style.top = `${(above >= 0 ? above : below) - plot.top}px`;
}

/**
 * Each stop is a place to read: its `x`, its `y` or both, the `top` of its marks, the `rule` that points it out, and a
 * function for its `lines`.
 */
function readout(picture, stops) {
  const box = el("div.readout", { hidden: true, role: "status" });
  const rule = picture.appendChild(svg("path", { class: "pointer" }));
  let current = -1;
  const show = (index) => {
    current = Math.max(0, Math.min(stops.length - 1, index));
    const stop = stops[current];
    replace(box, stop.lines());
    rule.setAttribute("d", stop.rule);
    box.hidden = false;
    placeBox(box, picture, stop);
  };
  const hide = () => {
    box.hidden = true;
    rule.removeAttribute("d");
  };
  const point = (event) => {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
    const distances = stops.map((stop) => Math.hypot((stop.x ?? x) - x, (stop.y ?? y) - y));
    show(distances.indexOf(extent(distances)[0]));
  };
  const keys = new Map([
    ["ArrowRight", () => show(current + 1)],
    ["ArrowDown", () => show(current + 1)],
    ["ArrowLeft", () => show(current - 1)],
    ["ArrowUp", () => show(current - 1)],
    ["Home", () => show(0)],
    ["End", () => show(stops.length - 1)],
    ["Escape", hide],
  ]);
  const keydown = (event) => {
    if (!keys.has(event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    keys.get(event.key)();
  };
  // A finger leaves as soon as it lifts, so after a touch the box stays until the reader touches something else.
  const pointerup = (event) => {
    picture.focus({ preventScroll: true, focusVisible: false });
    point(event);
  };
  const pointerleave = (event) => event.pointerType === "mouse" && hide();
  // The browser cancels a touch that turns into a scroll.
  const pointer = { pointermove: point, pointerup, pointerleave, pointercancel: hide };
  fill(picture, { ...pointer, keydown, focus: () => show(current), blur: hide }, []);
  return box;
}
