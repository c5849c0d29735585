// Starts the page: draws the view that the address names, and hands it the keyboard.

const VIEWS = new Map([
  ["results", { tab: "results", draw: resultsView }],
  ["training", { tab: "training", draw: trainingView }],
  ["episodes", { tab: "episodes", draw: episodesView }],
  ["episode", { tab: "episodes", draw: episodeView }],
  ["bank", { tab: "bank", draw: bankView }],
]);

async function start() {
  const main = document.getElementById("view");
  const report = await loadReport();
  const tabs = distinct([...VIEWS.values()].map((view) => view.tab));
  let current = { keys: {} };

  async function render() {
    const { view, state } = currentRoute();
    const { tab, draw } = VIEWS.get(view) ?? VIEWS.get("results");
    // A view may set `keys`, and `shown` for work that needs its layout.
    const page = (current = { keys: {}, shown() {} });
    main.setAttribute("aria-busy", "true");
    const content = await draw(report, state, page);
    if (page !== current) return;
    const link = (name) => el("a", { href: linkTo(name), "aria-current": String(name === tab) }, spoken(name));
    replace(document.getElementById("tabs"), tabs.map(link));
    replace(
      main,
      report.faults.map((fault) => el("p.notice.text", null, fault)),
      content,
    );
    page.shown();
    scrollTo(0, 0);
    main.setAttribute("aria-busy", "false");
  }

  addEventListener("hashchange", render);
  addEventListener("keydown", (event) => {
    const typing = event.target.closest?.("input, select");
    const command = event.metaKey || event.ctrlKey !== event.altKey; // Both together are AltGr, which types brackets.
    if (typing || command || !Object.hasOwn(current.keys, event.key)) return;
    event.preventDefault();
    current.keys[event.key]();
  });
  await render();
}

start().catch((error) => {
  const advice = `${error}. The file may be cut short, or this browser older than 2023.`;
  replace(document.getElementById("view"), emptyState("This report cannot be shown", advice));
  throw error;
});
