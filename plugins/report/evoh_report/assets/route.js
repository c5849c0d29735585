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
