// The Bank view: a stage's memory, and the notes and edits that led to it.

const OP_TONES = { add: "good", update: "info", merge: "info", remove: "bad", evict: "bad" };
const EVIDENCE_IN_SIGHT = 6;

/** The stages that this one's memory passed through, the earliest first. */
function lineage(report, stage) {
  const from = (stages) => stages.find((each) => each.source === stage.bank.parent && each.bank);
  const parent = from(stage.run.stages) ?? from(report.stages);
  return parent ? [...lineage(report, parent), stage] : [stage];
}

function bankView(report, state, page) {
  const stages = report.stages.filter((stage) => stage.bank);
  if (!stages.length) {
    return emptyState(
      "No memory was kept here",
      "Entries appear when a method writes to its memory, or starts with a bank.",
    );
  }
  checkLink(
    page,
    state,
    "stage",
    stages.map((each) => each.id),
  );
  const stage = stages.find((each) => each.id === state.stage) ?? stages.at(-1);
  const line = lineage(report, stage);
  const edits = line
    .flatMap((from) => from.bank.edits.map(({ edit, evidence }) => ({ ...edit, evidence, from })))
    .reverse();
  const notes = line
    .flatMap((from) => from.bank.notes.map((note) => ({ ...note, from })))
    .sort((a, b) => b.count - a.count);
  const count = (recalls, id) => (Object.hasOwn(recalls, id) ? recalls[id] : 0);
  const entries = stage.bank.entries.map((entry) => ({
    ...entry,
    here: count(stage.bank.recalls, entry.id),
    total: sum(line.map((from) => count(from.bank.recalls, entry.id))),
    unscored: sum(line.map((from) => count(from.bank.recalls_unscored, entry.id))),
  }));
  entries.sort((a, b) => b.total - a.total);
  const lists = { entries, edits, notes };
  checkLink(page, state, "show", Object.keys(lists));
  const shown = state.show || "entries";
  const context = { edits, line, most: entries[0]?.total || 1 };
  const draw = { entries: entryTable, edits: editTable, notes: noteTable }[shown];

  const list = el("div", { id: "bank-list" });
  const refresh = () => {
    const text = (state.text ?? "").trim().toLowerCase();
    const words = (each) =>
      [each.id, each.entry, each.title, each.text, each.context, each.op, each.evidence?.map((item) => item.text)].join(
        "\n",
      );
    const found = lists[shown]
      .filter((each) => shown === "notes" || !state.category || each.category === state.category)
      .filter((each) => words(each).toLowerCase().includes(text));
    const none = emptyState(`No ${shown} to show`, lists[shown].length ? "Loosen a filter." : "None were recorded.");
    replace(list, found.length ? paged(found, (some) => draw(some, context)) : none);
  };
  const set = (name) => (value) => {
    state[name] = value;
    remember({ [name]: value });
    refresh();
  };
  const categories = distinct([...entries, ...edits].map((each) => each.category))
    .filter(Boolean)
    .sort();
  checkLink(page, state, "category", categories);
  const options = [["", "All"], ...categories.map((name) => [name, spoken(name)])];
  const change = (id) => location.assign(linkTo("bank", { ...state, stage: id }));
  const tab = (name) => {
    const attributes = {
      href: linkTo("bank", { stage: stage.id, show: name }),
      "aria-current": String(name === shown),
    };
    return el("a", attributes, spoken(name), el("small", null, whole(lists[name].length)));
  };
  const filters = [
    el("nav.switch", null, Object.keys(lists).map(tab)),
    choice(
      "Stage",
      stages.map((each) => [each.id, each.label]),
      stage.id,
      change,
    ),
    !state.entry && shown !== "notes" && choice("Category", options, state.category, set("category")),
    !state.entry && searchBox("Any words", state.text, set("text")),
  ];
  refresh();
  const body = state.entry
    ? oneEntry(
        stage,
        state.entry,
        entries.filter((each) => each.id === state.entry),
        context,
      )
    : list;
  return [el("div.filters", null, filters), el("p.status", null, bankRemarks(stage, line)), body];
}

function bankRemarks(stage, line) {
  const leftOut = (kind, which) => {
    const count = sum(line.map((from) => from.bank[`${kind}s_left_out`]));
    return count > 0 && ` The ${which} ${counted(count, kind)} were left out of this page; the run's folder has them.`;
  };
  const played = stage.episodes.filter((each) => kindOf(each) === "episode").length;
  return [
    `The memory ${stage.done ? "at the end of" : "so far in"} ${stage.label}`,
    line.length > 1 &&
      `, which it took over from ${line
        .slice(0, -1)
        .map((from) => from.name)
        .join(", then ")}`,
    ". Recalls are the recorded episodes that were shown an entry.",
    played > 0 && ` In this stage, ${whole(stage.bank.readers)} of ${counted(played, "episode")} read the memory.`,
    stage.bank.from_file && " The usage count is the bank file's own.",
    !stage.bank.from_file && " There is no bank file, so the entries are worked out from the edits.",
    leftOut("edit", "skipped or earliest"),
    leftOut("note", "rarest"),
  ];
}

const editsOf = (id, { edits }) => edits.filter((edit) => edit.entry === id || edit.merged?.includes(id));

function oneEntry(stage, id, found, context) {
  const history = editsOf(id, context);
  return el(
    "div",
    { id: "bank-entry" },
    found.length
      ? entryTable(found, context)
      : el("p.notice", null, `${id} is not in the memory at the end of this stage.`),
    el("h2", null, "Edits to this entry, the latest first"),
    history.length ? paged(history, (some) => editTable(some, context)) : el("p.quiet", null, "None were recorded."),
    el("p", null, el("a", { href: linkTo("bank", { stage: stage.id }) }, "← All entries")),
  );
}

const entryLink = (entry, { line }, text = entry) =>
  el("a", { href: linkTo("bank", { stage: line.at(-1).id, entry }) }, text);

function entryTable(entries, context) {
  const meter = (entry) =>
    el("span.recalls", null, el("meter", { max: context.most, value: entry.total }), whole(entry.total));
  const words = ({ title, text, context }) =>
    el("div.entry", null, title && el("b", null, title), prose(text), el("small", null, context));
  const columns = [
    ["Entry", words],
    ["Category", (entry) => [spoken(entry.category), el("small", null, entryLink(entry.id, context))]],
    ["Recalls", meter],
    context.line.length > 1 && ["In this stage", (entry) => whole(entry.here)],
    entries.some((entry) => entry.unscored) && ["In unscored attempts", (entry) => whole(entry.unscored)],
    entries.some((entry) => entry.usage != null) && ["Usage count", (entry) => whole(entry.usage)],
    ["Edits", (entry) => entryLink(entry.id, context, whole(editsOf(entry.id, context).length))],
  ];
  return tableOf(entries, columns, 2);
}

const turnLink = (stage, [episode, turn]) => linkTo("episode", { id: stage.episodes[episode].id, turn });

/** Links to the episode behind a piece of evidence. Where several plays fit, each has a link. */
function evidenceItem({ text, plays, count, certain }, stage) {
  if (certain) return el("li", null, el("a", { href: turnLink(stage, plays[0]) }, text));
  const links = plays.map((play, index) => [" ", el("a", { href: turnLink(stage, play) }, String(index + 1))]);
  const first = plays.length < count ? `, of which the first ${whole(plays.length)}` : "";
  return el("li", null, text, count > 0 && el("small", null, `In ${counted(count, "recorded play")}${first}:`, links));
}

function evidenceList({ evidence, from }) {
  const list = (items) =>
    el(
      "ul.evidence",
      null,
      items.map((item) => evidenceItem(item, from)),
    );
  const rest = evidence.slice(EVIDENCE_IN_SIGHT);
  return [
    list(evidence.slice(0, EVIDENCE_IN_SIGHT)),
    rest.length > 0 && folded(`and ${whole(rest.length)} more`, () => list(rest)),
  ];
}

function editTable(edits, context) {
  const rows = edits.map((edit) => [
    el(
      "span.badge",
      { "data-tone": edit.rejected ? "warn" : OP_TONES[edit.op] },
      edit.rejected && "rejected ",
      edit.op,
    ),
    [edit.from.name, el("small", null, `step ${edit.step ?? 0}`)],
    [edit.entry ? entryLink(edit.entry, context) : NONE, el("small", null, spoken(edit.category ?? ""))],
    el(
      "div.entry",
      null,
      edit.fields?.title && el("b", null, edit.fields.title),
      prose(edit.text),
      edit.merged && el("small", null, `Takes in ${edit.merged.join(", ")}`),
      edit.rejected && el("small", null, `Rejected: ${edit.rejected}`),
    ),
    evidenceList(edit),
  ]);
  return table(["Edit", "When", "Entry", "Text", "Evidence"], rows, 5);
}

function noteTable(notes) {
  const rows = notes.map((note) => [
    el("a.text", { href: turnLink(note.from, [note.episode, note.turn]) }, note.text),
    note.from.name,
    whole(note.count),
  ]);
  return table(["Note, where first written", "Stage", "Episodes that wrote it"], rows, 2);
}
