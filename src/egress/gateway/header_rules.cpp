#include "egress/gateway/header_rules.h"

#include "egress/gateway/audit.h"
#include "model/header_text.h"
#include "sys/files.h"

namespace paddock::egress {
namespace {

constexpr std::size_t kMaxFilledBytes = 64 * kKiB;

}  // namespace

HeaderRules::HeaderRules(const model::NetworkPolicy& policy, const std::string& sandbox_id,
                         const Secrets& secrets)
    : secrets_(&secrets) {
  for (const auto& [name, audience] : policy.workload_tokens)
    token_ids_[name] = model::token_id(sandbox_id, audience);
  for (const model::HeaderRule& given : policy.header_rules) {
    Rule& rule = rules_.emplace_back(Rule{.target = model::Target::parse(given.host)});
    for (const model::RuleHeader& setting : given.headers) {
      Header& header = rule.headers.emplace_back(Header{setting, setting.secrets, setting.secrets});
      for (const std::string& name : setting.tokens) {
        header.ids.push_back(token_ids_[name]);
        header.names_in_log.push_back("token:" + printable(name, 128));
      }
      if (header.ids.empty()) header.names_in_log.push_back("header:" + setting.name);
      header.ids.push_back(setting.text.id);
      ids_.insert(header.ids.begin(), header.ids.end());
    }
  }
  // A name is longer than any suffix that covers it.
  std::ranges::sort(rules_, std::greater(), [](const Rule& rule) { return rule.target.host.name.size(); });
}

const HeaderRules::Rule* HeaderRules::rule_for(const Destination& destination) const {
  const auto rule = std::ranges::find_if(
      rules_, [&](const Rule& candidate) { return covers_host(candidate.target.host, destination); });
  return rule != rules_.end() ? &*rule : nullptr;
}

bool HeaderRules::concern(const Destination& destination) const {
  const Rule* rule = rule_for(destination);
  return rule != nullptr && !rule->headers.empty() && covers_endpoint(rule->target, destination);
}

void HeaderRules::add_needles(const Destination& destination, Needles& needles) const {
  const Rule* rule = rule_for(destination);
  if (rule == nullptr) return;
  const auto is_its_host = [&](const model::Target& target) { return covers_host(target.host, destination); };
  for (const Header& header : rule->headers) {
    for (const std::string& id : header.ids) {
      const auto held = secrets_->find(id);
      if (held != secrets_->end() && held->second.may_go(is_its_host)) held->second.add_to(needles);
    }
  }
}

std::span<const HeaderRules::Header> HeaderRules::headers_for(const Destination& destination, bool secure,
                                                              const RequestFacts& facts) const {
  const Rule* rule = rule_for(destination);
  if (rule == nullptr || !covers_use(rule->target, destination, secure, facts)) return {};
  return rule->headers;
}

bool HeaderRules::can_fill(const Header& header, const Destination& destination,
                           const RequestFacts& facts) const {
  const auto covers = [&](const model::Target& target) {
    return covers_use(target, destination, true, facts);
  };
  return std::ranges::all_of(header.ids, [&](const std::string& id) {
    const auto held = secrets_->find(id);
    return held != secrets_->end() && held->second.may_go(covers);
  });
}

std::string HeaderRules::fill(std::string_view text, std::size_t room) const {
  using Kind = model::HeaderPiece::Kind;
  std::string filled;
  for (const model::HeaderPiece& piece : model::parse_header_text(text)) {
    if (filled.size() > room) break;
    filled += piece.kind == Kind::literal
                  ? piece.text
                  : secrets_->at(piece.kind == Kind::token ? token_ids_.at(piece.text) : piece.text).value;
  }
  return filled;
}

bool HeaderRules::apply(http::Headers& headers, const Destination& destination, bool secure,
                        const RequestFacts& facts, std::vector<std::string>& used) const {
  std::size_t room = kMaxFilledBytes;
  for (const Header& header : headers_for(destination, secure, facts)) {
    const model::RuleHeader& setting = header.setting;
    const std::string* text =
        can_fill(header, destination, facts) ? &secrets_->at(setting.text.id).value : nullptr;
    if (text == nullptr || (setting.is_on_request && headers.find(setting.name) != *text)) {
      headers.remove(setting.name);
      continue;
    }
    std::string value = fill(*text, room);
    if (value.size() > room) return false;
    room -= value.size();
    headers.set(setting.name, std::move(value));
    for (const std::string& name : header.names_in_log) {
      if (std::ranges::find(used, name) == used.end()) used.push_back(name);
    }
  }
  return true;
}

std::vector<std::string> HeaderRules::offers(const Destination& destination, bool secure,
                                             const RequestFacts& facts) const {
  std::vector<std::string> names;
  for (const Header& header : headers_for(destination, secure, facts)) {
    if (can_fill(header, destination, facts))
      names.insert(names.end(), header.names_in_log.begin(), header.names_in_log.end());
  }
  return names;
}

}  // namespace paddock::egress
