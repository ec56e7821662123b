#include "http/message.h"

#include "sys/text.h"

namespace paddock::http {

void Headers::set(std::string name, std::string value) {
  remove(name);
  add(std::move(name), std::move(value));
}

void Headers::remove(std::string_view name) {
  std::erase_if(fields_, [name](const Field& field) { return sys::equal_in_any_case(field.first, name); });
}

std::optional<std::string_view> Headers::find(std::string_view name) const {
  for (const auto& [field, value] : fields_) {
    if (sys::equal_in_any_case(field, name)) return value;
  }
  return std::nullopt;
}

std::string* Headers::value_of(std::string_view name) {
  for (auto& [field, value] : fields_) {
    if (sys::equal_in_any_case(field, name)) return &value;
  }
  return nullptr;
}

bool Headers::lists(std::string_view name, std::string_view media_type) const {
  return std::ranges::any_of(sys::split(find(name).value_or(""), ','), [&](std::string_view item) {
    return sys::equal_in_any_case(sys::trim(item.substr(0, item.find(';'))), media_type);
  });
}

void Headers::append_to(std::string& head) const {
  for (const auto& [name, value] : fields_) {
    if (std::ranges::any_of(value, [](char c) { return c == '\r' || c == '\n' || c == '\0'; })) {
      throw Error(ErrorKind::invalid, "the value of the header {} has a line break", name);
    }
    head.append(name).append(": ").append(value).append("\r\n");
  }
}

Response switch_protocols(std::string protocol) {
  Response response{.status = 101};
  response.headers.add("connection", "upgrade");
  response.headers.add("upgrade", std::move(protocol));
  return response;
}

std::optional<PathParameters> match_path(std::string_view pattern, std::span<const std::string> path) {
  constexpr std::string_view kAnyRest = "/{path...}";
  PathParameters parameters;
  for (const std::string& segment : path) {
    if (pattern == kAnyRest) break;
    if (pattern.empty()) return std::nullopt;
    const std::string_view part = pattern.substr(1, pattern.find('/', 1) - 1);
    pattern.remove_prefix(part.size() + 1);
    if (!part.starts_with('{')) {
      if (part != segment) return std::nullopt;
      continue;
    }
    const std::size_t close = part.find('}');
    const std::string_view suffix = part.substr(close + 1);
    if (segment.size() <= suffix.size() || !segment.ends_with(suffix)) return std::nullopt;
    parameters.emplace(part.substr(1, close - 1), segment.substr(0, segment.size() - suffix.size()));
  }
  if (!pattern.empty() && pattern != kAnyRest) return std::nullopt;
  return parameters;
}

}  // namespace paddock::http
