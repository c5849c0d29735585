// Unpacks what the page carries: the content at once, and each episode's record when it is asked for.

const EPISODE_FIELDS = [
  "log",
  "task",
  "repeat",
  "update",
  "family",
  "objective",
  "outcome",
  "turns",
  "calls",
  "reward",
];

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

async function loadReport() {
  const report = await unpack(document.getElementById("content").textContent);
  const records = new Map();
  for (const line of document.getElementById("records").textContent.split("\n")) {
    const [source, index, record] = line.split(" ");
    records.set(`${source} ${index}`, record);
  }
  report.stages = report.runs.flatMap((run) => run.stages.map((stage) => Object.assign(stage, { run })));
  for (const stage of report.stages) {
    const source = report.sources[stage.source];
    stage.id = `${stage.run.name}/${stage.name}`;
    stage.label = report.runs.length > 1 ? `${stage.run.name} · ${stage.name}` : stage.name;
    stage.bank = source.bank;
    stage.episodes = source.episodes.map((values, index) => ({
      ...Object.fromEntries(EPISODE_FIELDS.map((name, place) => [name, values[place]])),
      stage,
      packed: records.get(`${stage.source} ${index}`),
    }));
    nameEpisodes(stage);
  }
  report.episodes = report.stages.flatMap((stage) => stage.episodes);
  report.byId = new Map(report.episodes.map((episode) => [episode.id, episode]));
  return report;
}

/** An id says what was played and not where it lies in the file, so a link still works in a later report. */
function nameEpisodes(stage) {
  const seen = new Map();
  for (const episode of stage.episodes) {
    const update = episode.update == null ? "" : `~u${episode.update}`;
    const log = episode.log === "episodes" ? "" : `~${episode.log}`;
    const id = `${stage.id}/${episode.task}${update}~r${episode.repeat}${log}`;
    episode.number = (seen.get(id) ?? 0) + 1;
    episode.id = episode.number > 1 ? `${id}~${episode.number}` : id;
    seen.set(id, episode.number);
  }
}

/** What a text search looks through, in lower case. Prompts are left out, since they all hold the same words. */
async function searchableText(episode) {
  if (episode.text == null) {
    const record = episode.packed ? await unpack(episode.packed) : { turns: [] };
    const turns = record.turns.flatMap((turn) => [turn.reply.reasoning, turn.reply.text, turn.action, turn.result]);
    episode.text = [episode.task, episode.objective, record.error, ...turns].join("\n").toLowerCase();
  }
  return episode.text;
}

function showCommand(episode) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  const path = episode.log === "episodes" ? episode.stage.path : `${episode.stage.path}/${episode.log}.jsonl`;
  const update = episode.update == null ? [] : ["--update", episode.update];
  const number = episode.number > 1 ? ["--number", episode.number] : [];
  const names = [path, episode.task];
  const end = names.some((name) => name.startsWith("-")) ? ["--"] : [];
  return ["evoh show", ...update, "--repeat", episode.repeat, ...number, ...end, ...names.map(quoted)].join(" ");
}
