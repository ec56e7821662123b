#include "report.h"

#include <algorithm>

#include "cli/context.h"

namespace paddock::bench {
namespace {

Result timed(std::string name, const Samples& ours) {
  return {.name = std::move(name), .unit = "ms", .measured = ours.median(), .p99 = ours.percentile(99)};
}

Result beside(Result result, const Samples& baseline) {
  result.baseline = baseline.median();
  result.baseline_p99 = baseline.percentile(99);
  return result;
}

Result bounded(Result result, bool from_above, std::optional<double> times) {
  const double ratio = result.measured / result.baseline.value_or(0);
  result.ratio = ratio;
  if (!times) return result;
  result.target = fmt::format("{} {}x", from_above ? "within" : "at least", *times);
  result.met = from_above ? ratio <= *times : ratio >= *times;
  return result;
}

std::string cell(const std::optional<double>& value) { return value ? fmt::format("{:.2f}", *value) : ""; }

}  // namespace

double Samples::percentile(int percent) const {
  std::vector<double> sorted = values_;
  std::ranges::sort(sorted);
  return sorted.at((sorted.size() * percent + 99) / 100 - 1);  // Nearest rank.
}

void Report::faster(std::string name, const Samples& ours, const Samples& baseline,
                    std::optional<double> times) {
  Result result = beside(timed(std::move(name), ours), baseline);
  result.ratio = baseline.median() / ours.median();
  if (times) {
    result.target = fmt::format("{}x faster", *times);
    result.met = result.ratio >= times;
  }
  add(std::move(result));
}

void Report::within(std::string name, const Samples& ours, const Samples& baseline,
                    std::optional<double> times) {
  add(bounded(beside(timed(std::move(name), ours), baseline), true, times));
}

void Report::within(std::string name, std::string unit, double ours, double baseline, double times) {
  add(bounded({.name = std::move(name), .unit = std::move(unit), .measured = ours, .baseline = baseline},
              true, times));
}

void Report::at_least(std::string name, std::string unit, double ours, double baseline,
                      std::optional<double> times) {
  add(bounded({.name = std::move(name), .unit = std::move(unit), .measured = ours, .baseline = baseline},
              false, times));
}

void Report::below(std::string name, const Samples& ours, std::optional<double> limit_ms) {
  Result result = timed(std::move(name), ours);
  if (limit_ms) {
    result.target = fmt::format("under {} ms", *limit_ms);
    result.met = ours.median() < *limit_ms;
  }
  add(std::move(result));
}

void Report::add(Result result) {
  result.row = row_;
  results_.push_back(std::move(result));
}

void Report::print(bool as_json) const {
  if (as_json) {
    cli::print(sys::encode(results_) + "\n");
    return;
  }
  constexpr std::string_view kLine = "{:<3} {:<62} {:>8} {:>8} {:>8} {:>8} {:<5} {:>6}  {:<15} {}\n";
  cli::print(
      fmt::format(kLine, "Row", "", "Median", "p99", "Baseline", "p99", "Unit", "Ratio", "Target", ""));
  for (const Result& result : results_) {
    const char* verdict = result.met.value_or(true) ? "met" : "MISSED";
    cli::print(fmt::format(kLine, result.row, result.name, cell(result.measured), cell(result.p99),
                           cell(result.baseline), cell(result.baseline_p99), result.unit, cell(result.ratio),
                           result.target.value_or(""), result.met ? verdict : ""));
  }
}

}  // namespace paddock::bench
