// The view of one episode, or of two plays of one game side by side, stepped through with the keyboard.

const MOST_PARTNERS = 200;

async function episodeView(report, state, page) {
  const episodes = [state.id, state.vs].map((id) => report.byId.get(id));
  if (!episodes[0])
    return emptyState("This report has no such episode", "The link may come from another run's report.");
  const filters = filtersOf(state);
  const records = await Promise.all(episodes.filter(Boolean).map((each) => each.packed && unpack(each.packed)));
  const parting = records.length === 2 && records.every(Boolean) ? firstDifference(records) : -1;
  const last = Math.max(1, ...records.map((record) => record?.turns.length ?? 0)) - 1;
  let index = 0;
  const step = (to) => {
    index = Math.max(0, Math.min(last, to));
    panes.forEach((pane) => pane.show(index));
  };
  const go = (to) => {
    step(to);
    remember({ turn: index + 1 });
  };
  const panes = records.map((record, side) => episodePane(episodes[side], record, parting, go));
  const listed = await filterEpisodes(report, filters);
  const place = listed.indexOf(episodes[0]);
  const neighbour = (by) =>
    place >= 0 && listed[place + by] && linkTo("episode", { id: listed[place + by].id, ...filters });
  const follow = (href) => href && location.assign(href);
  const nextCall = () => records[0]?.turns.findIndex((turn, at) => at > index && turn.kind === "harness") ?? -1;
  page.keys = {
    ArrowRight: () => go(index + 1),
    ArrowLeft: () => go(index - 1),
    j: () => go(index + 1),
    k: () => go(index - 1),
    Home: () => go(0),
    End: () => go(last),
    h: () => nextCall() >= 0 && go(nextCall()),
    p: () => document.querySelectorAll("[data-fold=prompt]").forEach((each) => (each.open = !each.open)),
    "]": () => follow(neighbour(1)),
    "[": () => follow(neighbour(-1)),
    Escape: () => follow(linkTo("episodes", filters)),
  };
  page.shown = () => step((parseInt(state.turn, 10) || 1) - 1);
  const toolbar = el(
    "div.toolbar",
    null,
    el("a", { href: linkTo("episodes", filters) }, "← All episodes"),
    el("a", { href: neighbour(-1) }, "Previous"),
    el("a", { href: neighbour(1) }, "Next"),
    partnerChoice(report, episodes, (vs) => follow(linkTo("episode", { ...currentRoute().state, vs }))),
  );
  const heading = el("h2.objective", null, records[0]?.objective || episodes[0].objective || episodes[0].task);
  const task = el("p.task", null, [episodes[0].task, episodes[0].family].filter(Boolean).join(" · "));
  const body = el(
    panes.length > 1 ? "div.panes.paired" : "div.panes",
    null,
    panes.map((pane) => pane.node),
  );
  return [toolbar, heading, task, body, keyHelp()];
}

function firstDifference([one, other]) {
  const longer = one.turns.length > other.turns.length ? one : other;
  return longer.turns.findIndex((_, index) => one.turns[index]?.action !== other.turns[index]?.action);
}

function playLabel(episode) {
  const parts = [episode.stage.label, episode.update != null && `update ${episode.update}`];
  parts.push(episode.repeat > 0 && `repeat ${episode.repeat}`, episode.log === "attempts" && "unscored attempt");
  return parts.filter(Boolean).join(" · ");
}

function partnerChoice(report, [episode, partner], chosen) {
  const others = report.episodes.filter((each) => each.task === episode.task && each !== episode && each.packed);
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

function episodePane(episode, record, parting, go) {
  const figures = [counted(episode.turns, "turn"), counted(episode.calls, "harness call")];
  const head = el(
    "div.pane-head",
    null,
    el(
      "div.facts",
      null,
      outcomeBadge(episode.outcome),
      el("b", null, playLabel(episode)),
      figures.map((each) => el("span", null, each)),
    ),
    record && rewardTerms(record.rewards),
  );
  const node = el("article.pane", null, head, record?.error && el("p.notice.text", null, record.error));
  if (!record?.turns.length) {
    const command = [
      el("p", null, "Its turns were left out of this page. To print them:"),
      el("pre", null, showCommand(episode)),
    ];
    node.append(el("div.empty", null, record ? "It ended before its first turn." : command));
    return { node, show() {} };
  }
  const buttons = record.turns.map((turn, index) =>
    el(
      "button",
      { "data-kind": turn.kind, click: () => go(index) },
      el("span.number", null, String(index + 1)),
      el("span.words", null, turn.action || NO_ACTION),
      index === parting && el("span.parting", null, "first difference"),
    ),
  );
  const [turns, detail, stores] = [
    el("nav.turns", { "aria-label": "Turns" }, buttons),
    el("div.detail"),
    el("aside.stores"),
  ];
  fill(node, null, [el("div.pane-body", null, turns, detail, stores), extras(record)]);
  const show = (wanted) => {
    const index = Math.min(wanted, buttons.length - 1);
    buttons.forEach((button, at) => button.setAttribute("aria-current", String(at === index)));
    const ended = wanted > index && el("p.notice", null, `This episode ended at turn ${index + 1}.`);
    replace(detail, ended, turnDetail(record, index));
    replace(stores, storePanels(episode, record, index));
    turns.scrollTop = buttons[index].offsetTop - turns.clientHeight / 2;
  };
  return { node, show };
}

function rewardTerms(rewards) {
  const terms = Object.entries(rewards);
  const term = ([name, value]) => el("span", null, el("i", null, name), " ", value > 0 && "+", fixed(value, 3));
  const total = el("b", null, `Reward ${fixed(sum(Object.values(rewards)), 3)}`);
  return terms.length > 0 && el("div.facts.reward", null, total, terms.map(term));
}

/** What belongs to the episode and to no turn: the method's facts, and calls of helper models. */
function extras({ facts, calls }) {
  const listed = Object.entries(facts).map(([name, value]) => `${name}: ${value}`);
  const title = (call) => [
    `Call of the ${call.role}`,
    call.purpose && `: ${call.purpose}`,
    call.malformed && " (malformed)",
  ];
  const parts = calls.map((call) => folded(title(call), () => exchange(call)));
  if (listed.length) parts.unshift(folded("Facts on record", () => el("pre", null, listed.join("\n"))));
  return parts.length > 0 && el("div.extras", null, parts);
}

function keyHelp() {
  const keys = [
    [["←", "→"], "turn"],
    [["h"], "next harness call"],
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
