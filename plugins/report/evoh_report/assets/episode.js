// The view of one episode, or of two plays of one game side by side, stepped through with the keyboard.

const MOST_PARTNERS = 200;

const noSuchEpisode = () =>
  emptyState("This report has no such episode", "The link may come from another run's report.");

async function episodeView(report, state, page) {
  if (!report.byId.has(state.id)) return noSuchEpisode();
  checkFilters(report, state, page);
  checkLink(page, state, "vs", report.byId.has(state.vs) ? [state.vs] : []);
  const episodes = [state.id, state.vs].map((id) => report.byId.get(id));
  const filters = filtersOf(state);
  const records = await Promise.all(episodes.filter(Boolean).map(openRecord));
  const comparable = records.length === 2 && records.every(Boolean);
  const difference = comparable ? firstDifference(records) : -1;
  const last = Math.max(1, ...episodes.map((episode) => episode?.turns ?? 0)) - 1;
  checkLink(
    page,
    state,
    "turn",
    Array.from({ length: last + 1 }, (_, at) => String(at + 1)),
  );
  let index = 0;
  const step = (to) => {
    index = Math.max(0, Math.min(last, to));
    return Promise.all(panes.map((pane) => pane.show(index)));
  };
  const go = (to) => {
    step(to);
    remember({ turn: index + 1 });
  };
  const panes = records.map((record, side) => episodePane(report, episodes[side], record, difference, go));
  // A text search takes a while, so it starts once the turn is shown, and only these links wait for it.
  const neighbours = new Map([
    [-1, el("a", null, "Previous")],
    [1, el("a", null, "Next")],
  ]);
  let linked;
  const linkNeighbours = async () => {
    const listed = (await filterEpisodes(report, filters, page.open)) ?? [];
    const place = listed.findIndex((each) => each.key === episodes[0].key);
    for (const [by, link] of neighbours) {
      if (place >= 0 && listed[place + by]) link.href = linkTo("episode", { id: listed[place + by].id, ...filters });
    }
  };
  const toNeighbour = async (by) => {
    await linked;
    if (page.open()) follow(neighbours.get(by).href);
  };
  const follow = (href) => href && location.assign(href);
  const nextCall = () => {
    const found = records.map((record) =>
      record?.outline.findIndex((turn, at) => at > index && turn.kind === "harness"),
    );
    const next = Math.min(...found.filter((at) => at >= 0));
    if (next <= last) go(next);
  };
  page.keys = {
    ArrowRight: () => go(index + 1),
    ArrowLeft: () => go(index - 1),
    j: () => go(index + 1),
    k: () => go(index - 1),
    Home: () => go(0),
    End: () => go(last),
    h: nextCall,
    d: () => difference >= 0 && go(difference),
    p: togglePrompts,
    "]": () => toNeighbour(1),
    "[": () => toNeighbour(-1),
    Escape: () => follow(linkTo("episodes", filters)),
  };
  page.shown = async () => {
    await step(state.turn ? state.turn - 1 : Math.max(0, difference));
    linked = linkNeighbours();
  };
  const compareWith = (vs) => follow(linkTo("episode", { ...currentRoute().state, vs, turn: null }));
  const group = groupLink(episodes[0], filters);
  const toolbar = el(
    "div.toolbar",
    null,
    el("a", { href: linkTo("episodes", filters) }, "← All episodes"),
    [...neighbours.values()],
    group && el("a", { href: group }, "Its group"),
    partnerChoice(report, episodes, compareWith),
  );
  const heading = el("h2.objective", null, records[0]?.objective || episodes[0].objective || episodes[0].task);
  const task = el("p.task", null, [episodes[0].task, episodes[0].family].filter(Boolean).join(" · "));
  const body = el(
    panes.length > 1 ? "div.panes.paired" : "div.panes",
    null,
    panes.map((pane) => pane.node),
  );
  return [toolbar, heading, task, comparable && differenceLine(difference, go), body, keyHelp(comparable)];
}

/** The index of the first turn whose actions differ, or -1. */
function firstDifference(records) {
  const [one, other] = records.map((record) => record.outline);
  return (one.length > other.length ? one : other).findIndex((_, at) => one[at]?.action !== other[at]?.action);
}

function differenceLine(difference, go) {
  if (difference < 0) return el("p.difference", null, "Both plays took the same actions.");
  const jump = el(
    "button.parting",
    { click: () => go(difference) },
    `First difference at turn ${whole(difference + 1)}`,
  );
  return el("p.difference", null, jump);
}

/** Opens the exact prompt in every pane and scrolls to it, or closes them all. */
function togglePrompts() {
  const folds = [...document.querySelectorAll("[data-fold=prompt]")];
  const open = !folds.every((each) => each.open);
  for (const each of folds) each.open = open;
  unfolded[open ? "add" : "delete"]("prompt");
  const highest = folds.sort((a, b) => a.getBoundingClientRect().top - b.getBoundingClientRect().top)[0];
  if (open) highest?.scrollIntoView();
  else scrollTo(0, 0);
}

function playLabel(episode) {
  const parts = [episode.stage.label, episode.update != null && `update ${episode.update}`];
  parts.push(episode.repeat > 0 && `repeat ${episode.repeat}`, episode.log === "attempts" && "unscored attempt");
  return parts.filter(Boolean).join(" · ");
}

function partnerChoice(report, [episode, partner], chosen) {
  const plays = report.episodes.filter((each) => each.task === episode.task && each.key !== episode.key);
  const others = onceEach(plays).filter((each) => each.packed);
  const offered = distinct([...others.slice(0, MOST_PARTNERS), partner]).filter(Boolean);
  if (!offered.length) return el("span.quiet.end", null, "No other play of this game to compare with");
  const options = offered.map((each) => [
    each.id,
    `${playLabel(each)} (${each.outcome}, ${counted(each.turns, "turn")})`,
  ]);
  return el(
    "div.end",
    null,
    choice("Compare", [["", "with another play of this game"], ...options], partner?.id, chosen),
  );
}

function keyHelp(comparable) {
  const keys = [
    [["←", "→"], "turn"],
    [["h"], "next harness call"],
    ...(comparable ? [[["d"], "first difference"]] : []),
    [["p"], "exact prompt"],
    [["[", "]"], "episode"],
    [["Esc"], "list"],
  ];
  const help = keys.map(([names, does]) =>
    el(
      "span",
      null,
      names.map((name) => el("kbd", null, name)),
      does,
    ),
  );
  return el("p.keys", null, help, el("span.end", null, "The address bar has a link to this turn."));
}
