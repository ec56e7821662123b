#include "egress/gateway/audit.h"

namespace paddock::egress {
namespace {

constexpr std::size_t kMaxPendingEntries = 4096;

}  // namespace

std::string printable(std::string_view text, std::size_t limit) {
  std::string out;
  for (const unsigned char byte : text) {
    if (out.size() >= limit) return out + "...";
    if (byte >= ' ' && byte <= '~') {
      out.push_back(static_cast<char>(byte));
    } else {
      out += fmt::format("%{:02X}", byte);
    }
  }
  return out;
}

Denial Denial::of(const Ruling& ruling, std::string what, std::string allow) {
  if (ruling.reason == model::Reason::ceiling)
    return {ruling.reason, what + " is outside the operator's ceiling"};
  if (ruling.reason == model::Reason::rule)
    return {ruling.reason, fmt::format("the rule \"{}\" denies {}", ruling.rule, what)};
  return {ruling.reason, "no rule allows " + what, std::move(allow)};
}

void Audit::allowed(const Attempt& attempt, std::string_view rule, const std::vector<std::string>& secrets) {
  constexpr std::ptrdiff_t kMaxSecretsNamed = 64;  // The server takes no more.
  if (auto* entry = add(attempt, model::Verdict::allow, model::Reason::rule, rule))
    entry->secrets.assign(secrets.begin(), secrets.begin() + std::min(std::ssize(secrets), kMaxSecretsNamed));
}

void Audit::denied(const Attempt& attempt, const Denial& denial) {
  const auto verdict =
      denial.reason == model::Reason::upstream ? model::Verdict::error : model::Verdict::deny;
  auto* entry = add(attempt, verdict, denial.reason, denial.message);
  if (entry != nullptr && !denial.allow.empty()) entry->allow = printable(denial.allow, 600);
}

model::EgressEntry* Audit::add(Attempt attempt, model::Verdict verdict, model::Reason reason,
                               std::string_view message) {
  attempt.target = attempt.target.substr(0, attempt.target.find_first_of("?#"));  // A query may hold a token.
  Budget& budget = verdict == model::Verdict::allow ? allows_ : denials_;
  if (pending_.empty() && dropped_ == 0) grew_.notify();
  for (sys::TokenBucket* bucket : {&budget.detailed, &budget.brief}) {
    key_ = {static_cast<char>(verdict), static_cast<char>(reason), static_cast<char>(attempt.traffic),
            static_cast<char>(attempt.port), static_cast<char>(attempt.port >> 8)};
    for (const std::string_view part : {attempt.host, attempt.method, attempt.target, message})
      key_.append(part.substr(0, 512)).push_back('\n');
    if (const auto known = index_.find(key_); known != index_.end()) {
      ++pending_[known->second].count;
      return nullptr;
    }
    if (pending_.size() < kMaxPendingEntries && bucket->try_take()) {
      index_.emplace(key_, pending_.size());
      model::EgressEntry& entry = pending_.emplace_back();
      entry = {.at = sys::now(),
               .sandbox_id = sandbox_id_,
               .verdict = verdict,
               .reason = reason,
               .traffic = attempt.traffic,
               .host = printable(attempt.host),
               .message = printable(message, 600)};
      if (attempt.port != 0) entry.port = attempt.port;
      if (!attempt.method.empty()) entry.method = printable(attempt.method, 32);
      if (!attempt.target.empty()) entry.path = printable(attempt.target);
      return &entry;
    }
    attempt.target = {};
  }
  ++dropped_;
  return nullptr;
}

std::vector<model::EgressEntry> Audit::take() {
  if (dropped_ > 0) {
    pending_.push_back({.at = sys::now(),
                        .sandbox_id = sandbox_id_,
                        .verdict = model::Verdict::dropped,
                        .reason = model::Reason::limit,
                        .message = "more entries than the log takes",
                        .count = std::exchange(dropped_, 0)});
  }
  index_.clear();
  return std::exchange(pending_, {});
}

}  // namespace paddock::egress
