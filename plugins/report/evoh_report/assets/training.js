// The Training view.

function trainingView(report) {
  if (report.training_sections.length) return report.training_sections.map(chartSection);
  return emptyState(
    "Nothing was trained here",
    "Curves appear when a stage logs metrics, as SFT, GRPO and a method that learns between batches do.",
  );
}
