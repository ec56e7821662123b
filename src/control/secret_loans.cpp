#include "control/secret_loans.h"

#include <set>

#include <fmt/ranges.h>

#include "control/sealed_texts.h"
#include "model/network_rules.h"
#include "model/target.h"
#include "sys/ids.h"
#include "sys/log.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

// Waits go by a clock that stands still while the machine sleeps, and tokens expire by the other.
constexpr Duration kLongestTokenWait = 15s;

void require_within(const std::string& name, const model::SecretValue& secret, const std::string& to) {
  const model::HostPattern host = model::Target::parse(to).host;
  const auto reaches = [&](const std::string& destination) {
    return model::Target::parse(destination).host.overlaps(host);
  };
  if (!secret.destinations.empty() && std::ranges::none_of(secret.destinations, reaches)) {
    throw Error(ErrorKind::invalid, "the secret {} is bound to {}, and cannot go to {}", name,
                fmt::join(secret.destinations, " and "), sys::quote(to));
  }
}

Error missing_secret(const std::string& name, bool is_reference) {
  const char* format = is_reference
                           ? "no secret has the ARN of the credential reference {} (see docs/secrets.md)"
                           : "there is no secret {}, or only its randomized placeholder leads to it "
                             "(`paddock secret ls` lists them)";
  return Error(ErrorKind::invalid, fmt::runtime(format), name).with("field", "network_policy");
}

bool sends_secret_to(const model::NetworkPolicy& policy, const std::string& host, const std::string& name) {
  const auto rule = std::ranges::find(policy.header_rules, host, &model::HeaderRule::host);
  return rule != policy.header_rules.end() &&
         std::ranges::any_of(rule->headers, [&](const model::RuleHeader& header) {
           return std::ranges::find(header.secrets, name) != header.secrets.end();
         });
}

}  // namespace

struct SecretLoans::Loan {
  std::string tenant;
  std::string name;
  std::optional<std::string> sealed;  // For a sandbox's own.
  std::optional<model::SecretValue> value;
  std::optional<std::string> arn;        // For a credential reference.
  const SecretSource* source = nullptr;  // The one last asked, and the one that `value` came from.
  const SecretSource* source_of_value = nullptr;
  std::optional<Workload> workload;  // For a token.
  Time issued;
  bool failing = false;
  std::size_t users = 0;
  sys::Event changed;
};

SecretLoans::SecretLoans(Loop& loop, sys::Workers& workers, store::Store& store, model::Node& node,
                         const Vault& vault, TokenIssuer& issuer, std::vector<SecretSource> sources)
    : loop_(loop),
      workers_(workers),
      store_(store),
      node_(node),
      vault_(vault),
      issuer_(issuer),
      sources_(std::move(sources)),
      tasks_(loop) {}

void SecretLoans::take_in(const std::string& tenant, model::NetworkPolicy& policy,
                          const model::NetworkPolicy& before) const {
  for (model::Credential& credential : policy.credentials) {
    if (credential.value) {
      const std::string use = credential.env.value_or(credential.header.value_or("aws"));
      credential.secret = fmt::format("{}{}:{}", kOwnPrefix, use, sys::random_hex(8));
      const model::SecretValue secret{model::clean_secret_value(*std::exchange(credential.value, {})),
                                      {credential.to.value()}};
      credential.sealed_value = vault_.seal(tenant, credential.secret, secret);
    } else if (credential.secret.starts_with(kOwnPrefix)) {
      const auto earlier =
          std::ranges::find(before.credentials, credential.secret, &model::Credential::secret);
      if (earlier == before.credentials.end())
        throw Error(ErrorKind::invalid, "the secret {} is not this sandbox's", sys::quote(credential.secret));
      credential.sealed_value = earlier->sealed_value;
    } else {
      model::validate_secret_name(credential.secret);
      credential.secret = sys::to_lower(credential.secret);
    }
  }
  if (policy.workload_tokens.empty()) policy.workload_tokens = before.workload_tokens;
  seal_texts(vault_, tenant, policy, before);
}

Task<SecretLoans::Receipts> SecretLoans::lend(const std::string& tenant, const model::NetworkPolicy& policy,
                                              const model::NetworkPolicy& before) {
  Receipts receipts;
  for (const model::Credential& credential : policy.credentials) {
    const std::shared_ptr<Loan> loan = open(tenant, credential.secret, credential.sealed_value);
    receipts.push_back(loan);
    if (std::ranges::find(before.credentials, credential) != before.credentials.end()) continue;
    if (!loan->value) co_await reload(loan);
    if (!loan->value) throw missing_secret(credential.secret, loan->arn.has_value());
    if (credential.to) {
      require_within(credential.secret, *loan->value, *credential.to);
    } else if (loan->value->destinations.empty()) {
      throw Error(ErrorKind::invalid, "the secret {} has no destinations, so say where it is to go",
                  credential.secret);
    } else {
      model::require_inspected(policy, loan->value->destinations);
    }
  }
  for (const model::HeaderRule& rule : policy.header_rules)
    co_await lend_to_headers(tenant, rule, before, receipts);
  for (const model::SealedText* text : sealed_texts_of(policy)) {
    const std::shared_ptr<Loan> loan = open(tenant, text->id, text->sealed_value);
    receipts.push_back(loan);
    if (!loan->value) co_await reload_or_log(loan);
  }
  co_return receipts;
}

Task<> SecretLoans::lend_to_headers(const std::string& tenant, const model::HeaderRule& rule,
                                    const model::NetworkPolicy& before, Receipts& receipts) {
  for (const model::RuleHeader& header : rule.headers) {
    for (const std::string& name : header.secrets) {
      const std::shared_ptr<Loan> loan = open(tenant, name);
      receipts.push_back(loan);
      if (sends_secret_to(before, rule.host, name)) continue;
      if (!loan->value) co_await reload(loan);
      if (!loan->value) throw missing_secret(name, loan->arn.has_value());
      require_within(name, *loan->value, rule.host);
    }
  }
}

Task<SecretLoans::Receipts> SecretLoans::lend_again(const std::string& tenant,
                                                    const model::NetworkPolicy& policy) {
  std::map<std::string, std::optional<std::string>> wanted;  // With what is sealed of each.
  for (const model::Credential& credential : policy.credentials)
    wanted.emplace(credential.secret, credential.sealed_value);
  for (const model::SealedText* text : sealed_texts_of(policy)) wanted.emplace(text->id, text->sealed_value);
  for (const model::HeaderRule& rule : policy.header_rules) {
    for (const model::RuleHeader& header : rule.headers) {
      for (const std::string& name : header.secrets) wanted.emplace(name, std::nullopt);
    }
  }
  Receipts receipts;
  for (const auto& [name, sealed] : wanted) {
    const std::shared_ptr<Loan> loan = open(tenant, name, sealed);
    receipts.push_back(loan);
    if (loan->users == 1) co_await load_briefly(loan);
  }
  co_return receipts;
}

// An operator's command may be slow, and must not hold up the server's start for long.
Task<> SecretLoans::load_briefly(std::shared_ptr<Loan> loan) {
  tasks_.spawn(reload_or_log(loan));
  co_await loan->changed.wait(after(2s));
}

Task<SecretLoans::Receipts> SecretLoans::lend(const model::Sandbox& sandbox,
                                              const model::NetworkPolicy& before) {
  Receipts receipts = co_await lend(sandbox.tenant, sandbox.request.network, before);
  const std::vector<std::shared_ptr<Loan>> tokens = open_tokens(sandbox);
  for (const std::shared_ptr<Loan>& loan : tokens) co_await reload(loan);
  receipts.insert(receipts.end(), tokens.begin(), tokens.end());
  co_return receipts;
}

Task<SecretLoans::Receipts> SecretLoans::lend_again(const model::Sandbox& sandbox) {
  Receipts receipts = co_await lend_again(sandbox.tenant, sandbox.request.network);
  const std::vector<std::shared_ptr<Loan>> tokens = open_tokens(sandbox);
  for (const std::shared_ptr<Loan>& loan : tokens) co_await reload_or_log(loan);
  receipts.insert(receipts.end(), tokens.begin(), tokens.end());
  co_return receipts;
}

// A token that no header names is never made.
std::vector<std::shared_ptr<SecretLoans::Loan>> SecretLoans::open_tokens(const model::Sandbox& sandbox) {
  const model::NetworkPolicy& policy = sandbox.request.network;
  std::set<std::string> audiences;
  for (const model::HeaderRule& rule : policy.header_rules) {
    for (const model::RuleHeader& header : rule.headers) {
      for (const std::string& name : header.tokens) audiences.insert(policy.workload_tokens.at(name));
    }
  }
  std::vector<std::shared_ptr<Loan>> loans;
  for (const std::string& audience : audiences) {
    loans.push_back(open(sandbox.tenant, model::token_id(sandbox.id, audience)));
    std::optional<Workload>& workload = loans.back()->workload;
    if (!workload) workload = Workload{sandbox.tenant, sandbox.id, audience};
  }
  return loans;
}

Task<> SecretLoans::renew(const model::Secret& before, const model::Secret& now) {
  const std::string& tenant = now.tenant;
  std::vector<std::shared_ptr<Loan>> touched;
  for (auto next = loans_.lower_bound({tenant, ""}); next != loans_.end() && next->first.first == tenant;
       ++next) {
    const Loan& loan = *next->second;
    // The secret itself first, as a reference may fall back on a slow command.
    if (loan.name == now.name || loan.name == now.id) touched.insert(touched.begin(), next->second);
    if (loan.name != now.name && loan.arn && (loan.arn == before.arn || loan.arn == now.arn))
      touched.push_back(next->second);
  }
  for (const auto& loan : touched) co_await reload_or_log(loan);
  co_await node_.settle_egress(tenant);
}

bool SecretLoans::is_lent(const std::string& tenant, const std::string& name) const {
  const auto loan = loans_.find({tenant, name});
  return loan != loans_.end() && loan->second->users > 0;
}

const SecretSource* SecretLoans::source_named(const std::string& tenant, const std::string& name) const {
  const auto source = std::ranges::find(sources_, name, &SecretSource::name);
  return source != sources_.end() && source->serves(tenant) ? &*source : nullptr;
}

std::shared_ptr<SecretLoans::Loan> SecretLoans::open(const std::string& tenant, const std::string& name,
                                                     const std::optional<std::string>& sealed) {
  std::shared_ptr<Loan>& loan = loans_[{tenant, name}];
  if (!loan) {
    loan = std::make_shared<Loan>();
    loan->tenant = tenant;
    loan->name = name;
    loan->sealed = sealed;
    tasks_.spawn(keep(loan));
  }
  ++loan->users;
  return {loan.get(), [owner = loan](Loan*) {
            if (--owner->users == 0) owner->changed.notify();
          }};
}

Deadline SecretLoans::next_reload(const Loan& loan) const {
  if (!loan.workload) return loan.source != nullptr ? after(loan.source->refresh) : kUntilCancelled;
  const Duration left = loan.value ? Duration(loan.issued + issuer_.period() - sys::now()) : 1s;
  return after(std::clamp<Duration>(left, 10ms, kLongestTokenWait));
}

Task<> SecretLoans::keep(std::shared_ptr<Loan> loan) {
  while (loan->users > 0) {
    const bool changed = co_await loan->changed.wait(next_reload(*loan));
    if (!changed) co_await reload_or_log(loan);
  }
  loans_.erase({loan->tenant, loan->name});
  if (loan->value) co_await node_.set_secret(loan->tenant, loan->name, std::nullopt);
}

Task<> SecretLoans::reload(std::shared_ptr<Loan> loan) {
  // In turns, so that an older value never lands after a newer one.
  const auto turn = co_await reloads_.lock(loan->tenant + "\n" + loan->name, after(2min));
  std::optional<model::SecretValue> value = co_await read(*loan);
  if (loan->users > 0 && value != loan->value) {
    loan->value = value;
    co_await node_.set_secret(loan->tenant, loan->name, std::move(value));
  }
  loan->source_of_value = loan->source;
  loan->failing = false;
  loan->changed.notify();
}

Task<> SecretLoans::reload_or_log(std::shared_ptr<Loan> loan) {
  try {
    co_await reload(loan);
    co_return;
  } catch (const Error& error) {
    if (!std::exchange(loan->failing, true)) log::warning("{}", error.what());
  }
  // An operator's source keeps its last value through an outage. A stored secret may have been changed.
  const bool is_outage = loan->source != nullptr && loan->source == loan->source_of_value;
  if (!is_outage && std::exchange(loan->value, {}))
    co_await node_.set_secret(loan->tenant, loan->name, std::nullopt);
  loan->changed.notify();
}

Task<std::optional<model::SecretValue>> SecretLoans::read(Loan& loan) {
  if (loan.sealed) co_return vault_.open(loan.tenant, loan.name, *loan.sealed);
  if (loan.workload) {
    const Time start = issuer_.period_start(*loan.workload);
    if (std::exchange(loan.issued, start) == start && loan.value) co_return loan.value;
    co_return co_await issuer_.issue(*loan.workload, start);
  }
  if (sys::is_id(loan.name, "sec_")) {  // From a random placeholder.
    const std::optional<model::Secret> stored = co_await store_.find_secret_by_id(loan.tenant, loan.name);
    if (!stored) co_return std::nullopt;
    co_return vault_.open(loan.tenant, stored->name, stored->sealed_value.value());
  }
  const SecretSource* source = source_named(loan.tenant, loan.name);
  std::optional<std::string>& arn = loan.arn;
  loan.source = nullptr;
  if (source == nullptr) {
    std::optional<model::Secret> stored = co_await store_.find_secret(loan.tenant, loan.name);
    arn.reset();
    if (stored && !stored->sealed_value) {
      arn = stored->arn.value();
      stored = co_await store_.find_secret_by_arn(loan.tenant, *arn);
    }
    if (stored && stored->has_random_placeholder) co_return std::nullopt;
    if (stored) co_return vault_.open(loan.tenant, stored->name, stored->sealed_value.value());
    const auto found = std::ranges::find_if(sources_, [&](const SecretSource& other) {
      return arn && other.serves(loan.tenant) && other.answers_to(*arn);
    });
    if (found == sources_.end()) co_return std::nullopt;
    source = &*found;
  }
  loan.source = source;
  const std::optional<std::string> value = co_await read_source(loop_, workers_, *source, arn);
  co_return value ? std::optional(model::SecretValue{*value, source->destinations}) : std::nullopt;
}

}  // namespace paddock::control
