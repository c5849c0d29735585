// The address after "#" holds the view and all its state, so whatever is on screen has a link.

function currentRoute() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return { view: view || "results", state: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

function linkTo(view, state = {}) {
  const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value != null && value !== ""));
  return `#${view}${query.size ? "?" : ""}${String(query).replaceAll("%2F", "/").replaceAll("%7E", "~")}`;
}

/** Note a change that the view has drawn itself. It adds nothing to the history. */
function remember(changes) {
  const { view, state } = currentRoute();
  history.replaceState(null, "", linkTo(view, { ...state, ...changes }));
}

/** Where the reader was at each address: how far down, how many rows of a long list, and which folds were open. */
const places = new Map();

function placeAt(hash) {
  const [view, ...query] = hash.slice(1).split("?");
  const state = new URLSearchParams(query.join("?"));
  state.sort();
  const key = `${view || "results"}?${state}`;
  if (!places.has(key)) places.set(key, { top: 0, rows: 0, open: new Set() });
  return places.get(key);
}

/** A folded part that is still open when the reader comes back. It is then built at once, so that its height counts. */
function keptFold(name, title, build) {
  const { open } = placeAt(location.hash);
  const details = open.has(name)
    ? el("details", { open: true }, el("summary", null, title), build())
    : folded(title, build);
  return fill(details, { toggle: () => open[details.open ? "add" : "delete"](name) }, []);
}

/** Drops a value of the link that is not among `choices`, and tells the reader. */
function checkLink(page, state, name, choices) {
  if (!state[name] || choices.includes(state[name])) return;
  page.warn(`This link asks for ${name} "${state[name]}", which this report does not have, so that part is ignored.`);
  delete state[name];
  remember({ [name]: null });
}
