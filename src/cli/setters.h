#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fmt/ranges.h>
#include <toml++/toml.h>

#include "model/limits.h"
#include "sys/files.h"

// The kinds of value in config.toml. Private to the files that read it.
namespace paddock::cli {

// Takes a setting's value, and returns what it should have been if it is wrong. It may throw instead.
using Setter = std::function<std::optional<std::string>(const toml::node&)>;
using Setters = std::map<std::string, Setter>;

// `prefix` is the table's own name and a dot. An error has its line as a detail.
void apply_table(const toml::table& table, const std::string& prefix, const Setters& setters);

template <class Number>
Setter number_setting(Number& target, Number least, Number most) {
  return [&target, least, most](const toml::node& node) -> std::optional<std::string> {
    const auto value = node.is_number() ? node.value<Number>() : std::nullopt;
    if (!value || !(*value >= least && *value <= most))
      return fmt::format("a number from {} to {}", least, most);
    target = *value;
    return std::nullopt;
  };
}

Setter flag_setting(bool& target);
Setter text_setting(std::string& target, std::vector<std::string_view> choices = {});
Setter path_setting(std::optional<fs::path>& target);
Setter duration_setting(Duration& target);
// `check` throws about an item that is wrong.
Setter list_setting(std::vector<std::string>& target, std::function<void(const std::string&)> check = {});

// For a setting that is unset until it is given.
template <class Value, class Make>
Setter optional_setting(std::optional<Value>& target, Make make) {
  return [&target, make](const toml::node& node) { return make(target.emplace())(node); };
}

struct Config;
Setters tenant_setters(Config& config);
Setters volume_setters(Config& config);
Setters egress_setters(Config& config);
// What can be checked only when all is read.
void finish_egress_settings(Config& config);

}  // namespace paddock::cli
