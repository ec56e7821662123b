#include "cli/setters.h"

namespace paddock::cli {

void apply_table(const toml::table& table, const std::string& prefix, const Setters& setters) {
  for (const auto& [key, node] : table) {
    const std::string name = prefix + std::string(key.str());
    const auto setter = setters.find(name);
    if (setter == setters.end() && node.is_table()) {
      apply_table(*node.as_table(), name + ".", setters);
      continue;
    }
    std::string problem = fmt::format("there is no setting {}", sys::quote(name));
    try {
      const auto wanted = setter != setters.end() ? setter->second(node) : "";
      if (!wanted) continue;
      if (setter != setters.end()) problem = fmt::format("`{}` must be {}", name, *wanted);
    } catch (const Error& error) {
      if (!error.detail("line").empty()) throw;
      problem = fmt::format("`{}`: {}", name, error.what());
    }
    const auto line = key.source().begin.line;
    throw Error(ErrorKind::invalid, "{}", problem).with("line", std::to_string(line));
  }
}

Setter flag_setting(bool& target) {
  return [&target](const toml::node& node) -> std::optional<std::string> {
    target = node.value_or(false);
    return node.is_boolean() ? std::nullopt : std::optional("true or false");
  };
}

Setter text_setting(std::string& target, std::vector<std::string_view> choices) {
  return [&target, choices = std::move(choices)](const toml::node& node) -> std::optional<std::string> {
    target = node.value_or(std::string());
    if (choices.empty()) return node.is_string() ? std::nullopt : std::optional("a string");
    if (std::ranges::find(choices, target) != choices.end()) return std::nullopt;
    return fmt::format("one of \"{}\"", fmt::join(choices, "\", \""));
  };
}

Setter path_setting(std::optional<fs::path>& target) {
  return [&target](const toml::node& node) -> std::optional<std::string> {
    target = node.value_or(std::string());
    return target->is_absolute() ? std::nullopt : std::optional("an absolute path");
  };
}

Setter duration_setting(Duration& target) {
  return [&target](const toml::node& node) -> std::optional<std::string> {
    const auto value = model::parse_duration(node.value_or(std::string()));
    if (!value || *value > std::chrono::days(365))
      return R"(a duration of up to a year, such as "30s" or "5m")";
    target = *value;
    return std::nullopt;
  };
}

Setter list_setting(std::vector<std::string>& target, std::function<void(const std::string&)> check) {
  return [&target, check = std::move(check)](const toml::node& node) -> std::optional<std::string> {
    const toml::array* items = node.as_array();
    if (items == nullptr || !std::ranges::all_of(*items, &toml::node::is_string)) return "a list of strings";
    target.clear();
    for (const toml::node& item : *items) {
      target.push_back(item.value_or(std::string()));
      if (check) check(target.back());
    }
    return std::nullopt;
  };
}

}  // namespace paddock::cli
