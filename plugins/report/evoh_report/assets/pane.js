// One play in the episode view: its outcome, its list of turns, and the chosen turn in full.

function episodePane(report, episode, record, difference, go) {
  const figures = [counted(episode.turns, "turn"), counted(episode.calls, "harness call")];
  if (report.partial_scores) figures.push(`score ${fixed(episode.score, 2)}`);
  const facts = [
    outcomeBadge(episode.outcome),
    el("b", null, playLabel(episode)),
    record?.privileged &&
      el("span.badge", { "data-tone": "warn", title: "Its player was shown the solution" }, "privileged"),
    figures.map((each) => el("span", null, each)),
  ];
  const head = el("div.pane-head", null, el("div.facts", null, facts), record && rewardTerms(record.rewards));
  const node = el("article.pane", null, head, record?.error && el("p.notice.text", null, record.error));
  if (!record?.outline.length) {
    const leftOut = commandNotice("Its turns were left out of this page. To print them:", showCommand(episode));
    node.append(el("div.empty", null, record ? "It ended before its first turn." : leftOut));
    return { node, show() {} };
  }
  const turns = turnList(record, difference, go);
  const [detail, stores] = [el("div.detail"), el("aside.stores")];
  fill(node, null, [el("div.pane-body", null, turns.node, detail, stores), extras(record)]);
  let latest;
  const show = async (wanted) => {
    const index = (latest = Math.min(wanted, record.outline.length - 1));
    const page = await record.pageOf(index);
    if (index !== latest) return;
    turns.show(index);
    const ended = wanted > index && el("p.notice", null, `This episode ended at turn ${whole(index + 1)}.`);
    const command = showCommand(episode, "--turns", index + 1, "--prompts");
    const missing = page ? "Long texts of this turn are shortened." : "This turn was left out.";
    const notice =
      (!page || page.abridged) &&
      el("div.notice.shortened", null, commandNotice(`${missing} To print it whole:`, command));
    replace(detail, ended, page && turnDetail(record, page, index), notice);
    replace(stores, page && storePanels(episode, record, page, index));
  };
  return { node, show };
}

const commandNotice = (text, command) => [el("p", null, text), el("pre", null, command)];

/** The list shows one page of turns at a time. A long episode gets buttons for the other pages. */
function turnList(record, difference, go) {
  const { outline, page_size: size } = record;
  const [pager, list] = [el("div.pager"), el("nav.turns", { "aria-label": "Turns" })];
  const button = (turn, index) =>
    el(
      "button",
      { "data-kind": turn.kind, click: () => go(index) },
      el("span.number", null, String(index + 1)),
      el("span.words", null, turn.action || NO_ACTION),
      turn.new_objective && el("span.next-objective", { title: turn.new_objective }, "new objective"),
      index === difference && el("span.parting", null, "first difference"),
    );
  const [back, on] = [
    ["‹", -1, "Previous turns"],
    ["›", 1, "Next turns"],
  ].map(([text, by, label]) => el("button", { "aria-label": label, click: () => go(drawn + by * size) }, text));
  const starts = Array.from({ length: Math.ceil(outline.length / size) }, (_, page) => page * size);
  const range = (first) => `Turns ${whole(first + 1)} to ${whole(Math.min(first + size, outline.length))}`;
  const select = el(
    "select",
    { name: "page", "aria-label": "Page of turns", change: () => go(Number(select.value)) },
    starts.map((first) => el("option", { value: first }, range(first))),
  );
  let drawn = -1;
  const show = (index) => {
    const first = index - (index % size);
    if (first !== drawn)
      replace(
        list,
        outline.slice(first, first + size).map((turn, at) => button(turn, first + at)),
      );
    drawn = first;
    select.value = first;
    back.disabled = first === 0;
    on.disabled = first === starts.at(-1);
    [...list.children].forEach((each, at) => each.setAttribute("aria-current", String(first + at === index)));
    list.scrollTop = list.children[index - first].offsetTop - list.clientHeight / 2;
  };
  return { node: el("div.turn-list", null, starts.length > 1 && fill(pager, null, [back, select, on]), list), show };
}

function rewardTerms(rewards) {
  const terms = Object.entries(rewards);
  const term = ([name, value]) => el("span", null, el("i", null, name), " ", signed(value, 3));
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
