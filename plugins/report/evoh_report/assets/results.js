// The Results view: the table, its charts, and what the runs were.

function resultsView(report) {
  const none = emptyState(
    "No evaluation has played an episode yet",
    "Results appear when a stage scores games. Training and Episodes show what there is so far.",
  );
  const cards = report.runs.length ? report.runs.map(runCard) : "None has started.";
  const runs = el("section", null, el("h2", null, report.runs.length === 1 ? "Run" : "Runs"), cards);
  const results = [
    report.comparisons.map(comparisonSection),
    el("section", null, el("h2", null, "Evaluations"), report.results.length ? resultsTable(report) : none),
    report.result_sections.map(chartSection),
  ];
  // A reader should learn what was run before the figures, unless the list would bury them.
  return report.runs.length === 1 ? [runs, results] : [results, runs];
}

const footnotes = (notes) =>
  el(
    "ul.notes",
    null,
    notes.map((note) => el("li", null, note)),
  );

function comparisonSection({ title, header, rows, notes }) {
  return el("section", null, el("h2", null, title), rows.length > 0 && figureTable(header, rows, 3), footnotes(notes));
}

function resultsTable({ results, families }) {
  const percent = (share) => fixed(share == null ? null : 100 * share, 1);
  const stacked = (main, detail) => [main, el("small", null, detail)];
  const family = (name) => (row) => {
    const [won, played] = Object.hasOwn(row.families, name) ? row.families[name] : [0, 0];
    return played ? stacked(percent(won / played), `${whole(won)}/${whole(played)}`) : NONE;
  };
  const any = (field, least = 0) => results.some((row) => row[field] > least);
  const remarks = distinct(results.flatMap((row) => row.remarks));
  const marks = (row) => el("sup", null, row.remarks.map((remark) => remarks.indexOf(remark) + 1).join(","));
  const columns = [
    ["Evaluation", (row) => [el("b", null, row.name), marks(row)]],
    ["Split", (row) => row.split],
    any("seeds", 1) && ["Seeds", (row) => whole(row.seeds)],
    ["Success, %", (row) => stacked(el("b", null, percent(row.success)), `${whole(row.won)}/${whole(row.episodes)}`)],
    ["95% interval", (row) => (row.interval ? row.interval.map(percent).join(" to ") : NONE)],
    ...(families.length > 1 ? families.map((name) => [name, family(name)]) : []),
    ["Turns", (row) => fixed(row.turns, 1)],
    ["Harness calls", (row) => fixed(row.harness_calls, 2)],
    any("tokens") && ["Tokens", (row) => whole(row.tokens)],
    any("dollars") && ["Dollars", (row) => fixed(row.dollars, 4)],
    ["Errors", (row) => whole(row.errors)],
  ];
  return [
    tableOf(results, columns, 2, undefined, figureTable),
    footnotes([
      "Turns, harness calls and costs are per episode. The game is the unit of the intervals, so seeds and repeats " +
        "of a game are not taken as independent. Episodes that ended in an error are not losses.",
      ...remarks.map((remark, index) => [el("sup", null, String(index + 1)), " ", remark]),
    ]),
  ];
}

function runCard(run) {
  const stageChip = (stage) => {
    const played = stage.episodes.filter((episode) => episode.log === "episodes");
    const won = played.filter((episode) => episode.outcome === "won").length;
    const wins = `${stage.scored ? "won" : "training play: won"} ${whole(won)} of ${whole(played.length)}`;
    const facts = [played.length > 0 && wins, !stage.done && "unfinished"];
    const href = stage.episodes.length > 0 && linkTo("episodes", { run: run.name, stage: stage.name });
    const text = el("small", null, facts.filter(Boolean).join(", ") || "done");
    return el(stage.done ? "a.stage" : "a.stage.unfinished", { href }, el("b", null, stage.name), text);
  };
  const settings = Object.entries(run.settings).map(([key, value]) => el("span", null, el("i", null, key), " ", value));
  return el(
    "div.run",
    null,
    el("div.facts", null, el("h3", null, run.name), settings),
    el("div.stages", null, run.stages.length ? run.stages.map(stageChip) : "No stage has started."),
    run.config && folded("Config", () => el("pre", null, run.config)),
  );
}
