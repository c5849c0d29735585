// The Results view: the table, its charts, and what the runs were.

function resultsView(report) {
  const none = emptyState(
    "No evaluation has played an episode yet",
    "Results appear when a stage scores games. Training and Episodes show what there is so far.",
  );
  const cards = report.runs.length ? report.runs.map(runCard) : "None has started.";
  const runs = el("section", null, el("h2", null, report.runs.length === 1 ? "Run" : "Runs"), cards);
  const results = [
    report.tables.length ? report.tables.map(tableSection) : el("section", null, el("h2", null, "Evaluations"), none),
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

/** Every cell arrives as text, from the code that also writes table.md and the terminal's table. */
function tableSection({ title, grids, differences, notes }) {
  const grid = ({ title, header, rows, left }) => [el("h3.table-title", null, title), figureTable(header, rows, left)];
  const lines = differences.map((line) => el("p.paired-difference", null, line));
  return el("section.results", null, el("h2", null, title), grids.map(grid), lines, footnotes(notes));
}

function runCard(run) {
  const stageChip = (stage) => {
    const counts = tally(stage.episodes);
    const facts = [counts && (stage.scored ? counts : `training play: ${counts}`), !stage.done && "unfinished"];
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
    run.config && keptFold(run.name, "Config", () => el("pre", null, run.config)),
  );
}
