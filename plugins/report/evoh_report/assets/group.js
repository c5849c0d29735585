// The rollouts that GRPO compared with each other: those of one game in one update.

/** A game that comes twice in one update makes two groups. Where no group is on record, repeats tell them apart. */
function groupOf(episode) {
  const size = episode.stage.group_size ?? Infinity;
  const byRepeat = (each) => [Math.floor(each.repeat / size), each.number].join();
  const together = (each) => (each.group == null ? byRepeat(each) === byRepeat(episode) : each.group === episode.group);
  const member = (each) =>
    each.task === episode.task && each.update === episode.update && each.log !== "attempts" && together(each);
  return episode.stage.episodes.filter(member).sort((a, b) => a.repeat - b.repeat);
}

const groupLink = (episode, filters) => episode.reward != null && linkTo("group", { id: episode.id, ...filters });

function groupView(report, state, page) {
  const episode = report.byId.get(state.id);
  if (episode?.reward == null) return noSuchEpisode();
  checkFilters(report, state, page);
  const filters = filtersOf(state);
  const rollouts = groupOf(episode);
  const scored = rollouts.filter((each) => each.reward != null);
  const average = mean(scored.map((each) => each.reward));
  const recorded = scored.some((each) => each.advantage != null);
  const open = (each, text, vs) => el("a", { href: linkTo("episode", { id: each.id, vs, ...filters }) }, text);
  const term = (name, index) => [name, (each) => signed(each.terms[index], 3)];
  const columns = [
    ["Rollout", (each) => open(each, `repeat ${each.repeat}`)],
    ["Outcome", (each) => outcomeBadge(each.outcome)],
    ["Turns", (each) => whole(each.turns)],
    ["Harness calls", (each) => whole(each.calls)],
    report.partial_scores && ["Score", (each) => fixed(each.score, 2)],
    ...episode.stage.terms.map(term),
    ["Reward", (each) => el("b", null, fixed(each.reward, 3))],
    ["Reward − mean", (each) => signed(each.reward == null ? null : each.reward - average, 3)],
    recorded && ["Advantage", (each) => el("b", null, signed(each.advantage, 3))],
    ["Side by side", (each) => each !== episode && open(episode, `with repeat ${episode.repeat}`, each.id)],
  ];
  const notes = [
    `Each term is its weighted contribution. The group's mean reward is ${fixed(average, 3)}.`,
    recorded
      ? "The advantage is what the estimator gave, averaged over the rollout's trained turns."
      : "This run did not record advantages. The default estimator divides reward − mean by its standard deviation.",
    scored.length < rollouts.length && "A rollout that ended in an error was left out of the group, and not scored.",
  ];
  page.keys = { Escape: () => location.assign(linkTo("episodes", filters)) };
  const where = [episode.task, episode.stage.label, `update ${episode.update}`, counted(rollouts.length, "rollout")];
  return [
    el("div.toolbar", null, el("a", { href: linkTo("episodes", filters) }, "← All episodes")),
    el("h2.objective", null, episode.objective || episode.task),
    el("p.task", null, where.join(" · ")),
    el("div", { id: "group" }, tableOf(rollouts, columns, 2, undefined, figureTable)),
    footnotes(notes.filter(Boolean)),
  ];
}
