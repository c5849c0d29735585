// The box that gives a chart's values, by mouse, by touch or with the arrow keys.

const readoutLine = (name, value) => el("div", null, name, el("b", null, value));

function seriesLine(chart, series, index) {
  const [value, low, high] = [series.y, series.low, series.high].map((values) => values[index]);
  const interval = low != null && ` [${brief(low)}, ${brief(high)}]`;
  return readoutLine([swatch(chart.kind, series), series.name], [brief(value), interval]);
}

/** Each stop is a place to read: its `x`, its `y` or both, the `rule` that marks it, and a function for its `lines`. */
function readout(picture, stops) {
  const box = el("div.readout", { hidden: true, role: "status" });
  const rule = picture.appendChild(svg("path", { class: "pointer" }));
  let current = -1;
  const show = (index) => {
    current = Math.max(0, Math.min(stops.length - 1, index));
    const stop = stops[current];
    replace(box, stop.lines());
    rule.setAttribute("d", stop.rule);
    box.classList.toggle("left", stop.x > FRAME.width / 2);
    box.hidden = false;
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
  const pointerleave = (event) => event.pointerType === "mouse" && hide();
  const focus = () => show(current);
  fill(picture, { pointerdown: point, pointermove: point, pointerleave, keydown, focus, blur: hide }, []);
  return box;
}
