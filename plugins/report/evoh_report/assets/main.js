// Starts the page: draws the view that the address names, and hands it the keyboard.

const VIEWS = new Map([
  ["results", { tab: "results", draw: resultsView, takes: [] }],
  ["training", { tab: "training", draw: trainingView, takes: [] }],
  ["episodes", { tab: "episodes", draw: episodesView, takes: FILTERS }],
  ["episode", { tab: "episodes", draw: episodeView, takes: ["id", "vs", "turn", ...FILTERS] }],
  ["group", { tab: "episodes", draw: groupView, takes: ["id", ...FILTERS] }],
  ["bank", { tab: "bank", draw: bankView, takes: ["stage", "show", "entry", "category", "text"] }],
]);

async function start() {
  const main = document.getElementById("view");
  const report = await loadReport();
  const tabs = distinct([...VIEWS.values()].map((view) => view.tab));
  let current = { keys: {} };

  async function render() {
    const { view, state } = currentRoute();
    const { tab, draw, takes } = VIEWS.get(view) ?? VIEWS.get("results");
    const warnings = VIEWS.has(view) ? [] : [`This link asks for the view "${view}", which does not exist.`];
    // A view may set `keys`, and `shown` for work that needs its layout.
    const page = (current = {
      keys: {},
      shown() {},
      warn: (text) => warnings.push(text),
      open: () => page === current,
    });
    for (const name of Object.keys(state)) if (!takes.includes(name)) checkLink(page, state, name, []);
    main.setAttribute("aria-busy", "true");
    const content = await draw(report, state, page);
    if (page !== current) return;
    const link = (name) => el("a", { href: linkTo(name), "aria-current": String(name === tab) }, spoken(name));
    replace(document.getElementById("tabs"), tabs.map(link));
    replace(
      main,
      report.faults.map((fault) => el("p.notice.text", null, fault)),
      warnings.map((warning) => el("p.notice.bad-link", { role: "alert" }, warning)),
      content,
    );
    await page.shown();
    if (page !== current) return;
    scrollTo(0, warnings.length ? 0 : placeAt(location.hash).top);
    main.setAttribute("aria-busy", "false");
  }

  history.scrollRestoration = "manual";
  addEventListener("hashchange", (event) => {
    placeAt(new URL(event.oldURL).hash).top = scrollY;
    render();
  });
  addEventListener("keydown", (event) => {
    // A closed menu keeps the focus, and would take arrows and letters as a choice. So only a text box gets them.
    const typing = event.target.closest?.("input");
    const command = event.metaKey || event.ctrlKey !== event.altKey; // Both together are AltGr, which types brackets.
    if (typing || command || !Object.hasOwn(current.keys, event.key)) return;
    event.preventDefault();
    if (event.key === "Escape" && event.target.closest?.("select")) event.target.blur();
    else current.keys[event.key]();
  });
  await render();
}

start().catch((error) => {
  const advice = `${error}. The file may be cut short, or this browser older than 2023.`;
  replace(document.getElementById("view"), emptyState("This report cannot be shown", advice));
  throw error;
});
