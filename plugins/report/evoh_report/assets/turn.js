// One turn of an episode: what the agent saw, thought and did, and what its stores held afterwards.

const KIND_NAMES = { environment: "environment", harness: "harness call", thought: "thought", invalid: "invalid" };
const LESSONS = "experience";
const NO_ACTION = "no readable action";

/** Parts that were unfolded stay so from turn to turn. */
const unfolded = new Set();

const part = (title, ...content) => el("div.part", { "data-part": title }, el("h4", null, title), content);
const prose = (text) => el("p.text", null, text);

function fold(name, title, ...content) {
  const toggle = (event) => unfolded[event.target.open ? "add" : "delete"](name);
  return el("details", { "data-fold": name, open: unfolded.has(name), toggle }, el("summary", null, title), content);
}

function turnDetail(record, page, index) {
  const turn = page.turns[index - page.first];
  const reasoning = [...new Set([turn.reply.reasoning?.trim(), turn.thought])].filter(Boolean).join("\n\n");
  const remarks = [
    turn.kind === "invalid" && turn.well_formed && "not admissible",
    turn.kind === "environment" && !turn.had_effect && "had no effect",
    turn.repaired && "repaired",
    turn.reply.finish && `reply stopped: ${turn.reply.finish}`,
    turn.shed && `${counted(turn.shed, "past turn")} cut from the prompt`,
    turn.score && `score ${brief(turn.score)}`,
    ...Object.entries(turn.rewards ?? {}).map(([term, value]) => `${term} ${signed(value, 3)}`),
  ].filter(Boolean);
  const commands = turn.admissible_commands;
  const replaced = record.outline.findLast((earlier, at) => at < index && earlier.new_objective);
  return [
    el(
      "div.facts",
      null,
      el("h3.turn-number", null, `Turn ${whole(index + 1)} of ${whole(record.outline.length)}`),
      el("span.kind", { "data-kind": turn.kind }, KIND_NAMES[turn.kind]),
      remarks.map((remark) => el("span", null, remark)),
    ),
    replaced && part("Objective now", prose(replaced.new_objective)),
    part("Observation", el("p.text.quiet", null, turn.observation.trim())),
    reasoning && part("Reasoning", el("p.text.reasoning", null, reasoning)),
    part("Action", el("p.text.action", { "data-kind": turn.kind }, turn.action || NO_ACTION)),
    !turn.well_formed && part("Reply", el("pre", null, turn.reply.text || "(empty)")),
    part("Result", prose(turn.result.trim())),
    turn.new_objective && part("New objective", el("p.text.new", null, turn.new_objective)),
    fold("prompt", page.abridged ? "Prompt and reply, shortened" : "Exact prompt and reply", exchange(turn)),
    commands && fold("commands", counted(commands.length, "admissible command"), el("pre", null, commands.join("\n"))),
  ];
}

function exchange({ prompt, reply }) {
  return [
    prompt.system && part("System", el("pre", null, prompt.system)),
    part("Prompt", el("pre", null, prompt.text)),
    part("Reply", el("pre", null, reply.text)),
  ];
}

/** A record holds a store's view only on the turns that changed it, and a page holds the views that it starts with. */
function viewAt(page, store, index) {
  const changed = (turn, at) => page.first + at <= index && Object.hasOwn(turn.changes ?? {}, store);
  return page.turns.findLast(changed)?.changes[store] ?? (Object.hasOwn(page.views, store) ? page.views[store] : "");
}

/** The latest answer of a store that showed memory entries, with its turn's index. */
function recallAt(page, index) {
  const at = page.turns.findLastIndex((turn, at) => page.first + at <= index && turn.store_reply?.retrieved?.length);
  return at < 0 ? page.recall : { index: page.first + at, reply: page.turns[at].store_reply };
}

/** A view's lines and sentences, so that the one that changed can be marked. */
const statements = (view) => view.split(/\n|(?<=[^\d\s]\.|\s\d+\.) (?=\p{Lu})/u).filter(Boolean);

function storePanels(episode, record, page, index) {
  const { stores, recalls } = record;
  const recall = recallAt(page, index);
  // The lessons that the agent got are under "Recalled". All that it could have got is long, and is folded away.
  const panels = stores
    .filter((store) => store !== LESSONS)
    .sort()
    .map((store) => {
      const [before, now] = [index - 1, index].map((at) => statements(viewAt(page, store, at)));
      const lines = now.map((line) => el(index > 0 && !before.includes(line) ? "p.text.new" : "p.text", null, line));
      return part(spoken(store), lines.length ? lines : el("p.quiet", null, "Empty so far."));
    });
  if (recall) {
    const { text, retrieved } = recall.reply;
    const when = el("p.quiet", null, `At turn ${whole(recall.index + 1)}:`);
    panels.push(part("Recalled", when, text.split("\n").map(prose), entryLinks(episode, retrieved)));
  } else if (recalls) {
    panels.push(part("Recalled", el("p.quiet", null, "Nothing so far.")));
  } else if (record.retrieved.length) {
    panels.push(part("Recalled", el("p.quiet", null, "In this episode:"), entryLinks(episode, record.retrieved)));
  }
  if (stores.includes(LESSONS))
    panels.push(fold(LESSONS, "Experience store's view", prose(viewAt(page, LESSONS, index))));
  return panels.length ? panels : el("p.quiet", null, "This episode used no store or memory.");
}

function entryLinks(episode, ids) {
  const link = (entry) => el("a.chip", { href: linkTo("bank", { stage: episode.stage.id, entry }) }, entry);
  return el("p.chips", null, ids.map(link));
}
