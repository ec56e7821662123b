#include "control/secret_loans.h"

#include <fmt/ranges.h>

#include "model/network_rules.h"
#include "model/target.h"
#include "sys/ids.h"
#include "sys/log.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

// No stored secret's name has a colon.
constexpr std::string_view kOwnPrefix = "own:";

void require_within(const model::Credential& credential, const model::SecretValue& secret) {
  const model::HostPattern host = model::Target::parse(*credential.to).host;
  const auto reaches = [&](const std::string& destination) {
    return model::Target::parse(destination).host.overlaps(host);
  };
  if (std::ranges::none_of(secret.destinations, reaches)) {
    throw Error(ErrorKind::invalid, "the secret {} is bound to {}, and cannot go to {}", credential.secret,
                fmt::join(secret.destinations, " and "), sys::quote(*credential.to));
  }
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
  bool failing = false;
  std::size_t users = 0;
  sys::Event changed;
};

SecretLoans::SecretLoans(Loop& loop, sys::Workers& workers, store::Store& store, model::Node& node,
                         const Vault& vault, std::vector<SecretSource> sources)
    : loop_(loop),
      workers_(workers),
      store_(store),
      node_(node),
      vault_(vault),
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
}

Task<SecretLoans::Receipts> SecretLoans::lend(const std::string& tenant, const model::NetworkPolicy& policy,
                                              const model::NetworkPolicy& before) {
  Receipts receipts;
  for (const model::Credential& credential : policy.credentials) {
    const std::shared_ptr<Loan> loan = open(tenant, credential);
    receipts.push_back(loan);
    const bool is_new = std::ranges::find(before.credentials, credential) == before.credentials.end();
    if (!loan->value && !is_new) continue;
    if (!loan->value) co_await reload(loan);
    if (!loan->value) {
      const char* format = loan->arn
                               ? "no secret has the ARN of the credential reference {} (see docs/secrets.md)"
                               : "there is no secret {} (`paddock secret ls` lists them)";
      throw Error(ErrorKind::invalid, fmt::runtime(format), credential.secret)
          .with("field", "network_policy");
    }
    if (is_new && credential.to) require_within(credential, *loan->value);
    if (is_new && !credential.to) model::require_inspected(policy, loan->value->destinations);
  }
  co_return receipts;
}

Task<SecretLoans::Receipts> SecretLoans::lend_again(const std::string& tenant,
                                                    const model::NetworkPolicy& policy) {
  Receipts receipts;
  for (const model::Credential& credential : policy.credentials) {
    const std::shared_ptr<Loan> loan = open(tenant, credential);
    receipts.push_back(loan);
    if (loan->users > 1) continue;
    // An operator's command may be slow, and must not hold up the server's start for long.
    tasks_.spawn(reload_or_log(loan));
    co_await loan->changed.wait(after(2s));
  }
  co_return receipts;
}

Task<> SecretLoans::renew(const model::Secret& before, const model::Secret& now) {
  const std::string& tenant = now.tenant;
  std::vector<std::shared_ptr<Loan>> touched;
  for (auto next = loans_.lower_bound({tenant, ""}); next != loans_.end() && next->first.first == tenant;
       ++next) {
    const Loan& loan = *next->second;
    // The secret itself first, as a reference may fall back on a slow command.
    if (loan.name == now.name) touched.insert(touched.begin(), next->second);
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

std::shared_ptr<SecretLoans::Loan> SecretLoans::open(const std::string& tenant,
                                                     const model::Credential& credential) {
  std::shared_ptr<Loan>& loan = loans_[{tenant, credential.secret}];
  if (!loan) {
    loan = std::make_shared<Loan>();
    loan->tenant = tenant;
    loan->name = credential.secret;
    loan->sealed = credential.sealed_value;
    tasks_.spawn(keep(loan));
  }
  ++loan->users;
  return {loan.get(), [owner = loan](Loan*) {
            if (--owner->users == 0) owner->changed.notify();
          }};
}

Task<> SecretLoans::keep(std::shared_ptr<Loan> loan) {
  while (loan->users > 0) {
    const Deadline due = loan->source != nullptr ? after(loan->source->refresh) : kUntilCancelled;
    const bool changed = co_await loan->changed.wait(due);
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
