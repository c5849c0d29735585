// The Episodes view: the list and its filters.

const FILTERS = ["run", "stage", "family", "outcome", "update", "kind", "turns", "text"];
const SEARCHED_AT_ONCE = 100;

const filtersOf = (state) => Object.fromEntries(FILTERS.map((name) => [name, state[name]]));

const presence = (episode) => (episode.packed ? "in this page" : "left out");

const kindOf = (episode) => (episode.log === "attempts" ? "unscored attempt" : "episode");

/** Counts as the table does: the total includes errors, and a method's extra attempts are no part of it. */
function tally(episodes) {
  const part = (kind) => {
    const some = episodes.filter((each) => kindOf(each) === kind);
    const [won, errors] = ["won", "error"].map((outcome) => some.filter((each) => each.outcome === outcome).length);
    const failed = errors ? `, ${counted(errors, "error")}` : "";
    return some.length > 0 && `${counted(some.length, kind)}, ${whole(won)} won${failed}`;
  };
  return ["episode", "unscored attempt"].map(part).filter(Boolean).join(" · ");
}

const outcomeBadge = (outcome) =>
  el("span.badge", { "data-tone": { won: "good", error: "warn" }[outcome] ?? "bad" }, outcome);

/** A search unpacks records, which takes a while, so it stops early and gives null once it is no longer `wanted`. */
async function filterEpisodes(report, state, wanted = () => true) {
  const fits = (name, value) => !state[name] || state[name] === value;
  const ending = ({ outcome }) =>
    state.outcome === "not won" ? outcome !== "won" && outcome !== "error" : fits("outcome", outcome);
  const fitting = report.episodes.filter(
    (each) =>
      fits("run", each.stage.run.name) &&
      fits("stage", each.stage.name) &&
      fits("family", each.family) &&
      fits("update", String(each.update)) &&
      fits("kind", kindOf(each)) &&
      fits("turns", presence(each)) &&
      ending(each),
  );
  const found = onceEach(fitting);
  const text = (state.text ?? "").trim().toLowerCase();
  if (!text) return found;
  for (let start = 0; start < found.length; start += SEARCHED_AT_ONCE) {
    await Promise.all(found.slice(start, start + SEARCHED_AT_ONCE).map(searchableText));
    if (!wanted()) return null;
  }
  return found.filter((each) => each.text.includes(text));
}

/** The values that each filter offers. */
function filterChoices(report) {
  const seen = (read) => distinct(report.episodes.map(read)).filter((value) => value !== "" && value != null);
  const outcomes = seen((each) => each.outcome);
  return {
    run: seen((each) => each.stage.run.name),
    stage: seen((each) => each.stage.name),
    family: seen((each) => each.family).sort(),
    outcome: ["won", "not won", ...report.outcomes.slice(1).filter((name) => outcomes.includes(name))],
    update: seen((each) => each.update)
      .sort((a, b) => a - b)
      .map(String),
    kind: seen(kindOf).sort(),
    turns: seen(presence).sort(),
  };
}

function checkFilters(report, state, page) {
  const choices = filterChoices(report);
  for (const [name, values] of Object.entries(choices)) checkLink(page, state, name, values);
  return choices;
}

function episodesView(report, state, page) {
  if (!report.episodes.length) return emptyState("No episodes yet", "They appear as soon as a stage finishes one.");
  const choices = checkFilters(report, state, page);
  const status = el("p.status", { role: "status" });
  const list = el("div", { id: "episode-list" });
  let latest = 0;
  const refresh = async () => {
    const mine = ++latest;
    replace(status, "Searching…");
    const found = await filterEpisodes(report, state, () => mine === latest && page.open());
    if (!found || mine !== latest) return;
    replace(status, tally(found) || "0 episodes");
    const draw = (some) => episodeTable(report, some, filtersOf(state));
    replace(list, found.length ? paged(found, draw) : emptyState("No episode fits", "Loosen a filter."));
  };
  const set = (name) => (value) => {
    state[name] = value;
    remember({ [name]: value });
    refresh();
  };
  const filter = ([name, values]) =>
    (values.length > 1 || state[name]) && choice(spoken(name), [["", "All"], ...values], state[name], set(name));
  const filters = [
    Object.entries(choices).map(filter),
    searchBox("Objective, task, reasoning, action or result", state.text, set("text")),
  ];
  page.shown = refresh;
  return [leftOutNotice(report), el("div.filters", null, filters), status, list];
}

function leftOutNotice(report) {
  const missing = (stage) => stage.episodes.filter((each) => !each.packed).length;
  const firstWithSource = (stage) => report.stages.find((each) => each.source === stage.source) === stage;
  const short = report.stages.filter(firstWithSource).filter(missing);
  if (!short.length) return null;
  const stages = short.map((stage) => `${whole(missing(stage))} of ${whole(stage.episodes.length)} in ${stage.label}`);
  return el(
    "p.notice",
    { id: "left-out" },
    `To keep this file small, the turns of some episodes were left out: ${stages.join("; ")}. `,
    "They count in every table and chart, and are listed in grey; text search sees only their task and objective. ",
    ["Open one for the ", el("code", null, "evoh show"), " command that prints it, or write a larger page with "],
    [el("code", null, "evoh report --megabytes N"), "."],
  );
}

function sharers(report, stage) {
  const others = report.stages.filter((each) => each.source === stage.source && each !== stage);
  return others.length > 0 && `also in ${others.map((each) => each.run.name).join(", ")}`;
}

function episodeTable(report, episodes, filters) {
  const any = (field) => episodes.some((each) => each[field] != null);
  const link = (each) => [
    el("a", { href: linkTo("episode", { id: each.id, ...filters }) }, each.objective || each.task),
    el(
      "small",
      null,
      each.task,
      each.repeat > 0 && ` · repeat ${each.repeat}`,
      each.log === "attempts" && " · unscored",
    ),
  ];
  const columns = [
    ["Episode", link],
    ["Stage", (each) => [each.stage.label, el("small", null, sharers(report, each.stage))]],
    ["Family", (each) => each.family],
    ["Outcome", (each) => outcomeBadge(each.outcome)],
    any("update") && ["Update", (each) => el("a", { href: groupLink(each, filters) }, whole(each.update))],
    ["Turns", (each) => whole(each.turns)],
    ["Harness calls", (each) => whole(each.calls)],
    report.partial_scores && ["Score", (each) => fixed(each.score, 2)],
    any("reward") && ["Reward", (each) => fixed(each.reward, 2)],
  ];
  return tableOf(episodes, columns, 4, (each) => !each.packed && "left-out");
}
