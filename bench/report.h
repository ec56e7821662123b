#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sys/json.h"

namespace paddock::bench {

// Times, in milliseconds.
class Samples {
 public:
  void add(Duration time) { values_.push_back(std::chrono::duration<double, std::milli>(time).count()); }
  double median() const { return percentile(50); }
  double percentile(int percent) const;

 private:
  std::vector<double> values_;
};

struct Result {
  std::string row;
  std::string name;
  std::string unit;
  double measured = 0;
  std::optional<double> p99;
  std::optional<double> baseline;
  std::optional<double> baseline_p99;
  std::optional<double> ratio;
  std::optional<std::string> target;  // Unset for a figure that is only for information.
  std::optional<bool> met;
};
BOOST_DESCRIBE_STRUCT(Result, (),
                      (row, name, unit, measured, p99, baseline, baseline_p99, ratio, target, met))

class Report {
 public:
  void set_row(std::string row) { row_ = std::move(row); }

  // The ratio is the baseline's median over ours.
  void faster(std::string name, const Samples& ours, const Samples& baseline, std::optional<double> times);
  // In these, it is ours over the baseline's.
  void within(std::string name, const Samples& ours, const Samples& baseline, std::optional<double> times);
  void within(std::string name, std::string unit, double ours, double baseline, double times);
  void at_least(std::string name, std::string unit, double ours, double baseline,
                std::optional<double> times);

  void below(std::string name, const Samples& ours, std::optional<double> limit_ms);
  void add(Result result);

  void print(bool as_json) const;

 private:
  std::string row_;
  std::vector<Result> results_;
};

}  // namespace paddock::bench
