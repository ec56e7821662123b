#include "control/sealed_texts.h"

#include <set>

#include "model/network_rules.h"
#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::control {
namespace {

using PieceKind = model::HeaderPiece::Kind;

std::string proof_for(const Vault& vault, const std::string& secret_id) {
  return vault.digest("placeholder\n" + secret_id).substr(0, 32);
}

model::SealedText seal_text(const Vault& vault, const std::string& tenant,
                            const model::SecretValue& content) {
  std::string id = std::string(kOwnPrefix) + sys::random_hex(16);
  std::string sealed = vault.seal(tenant, id, content);
  return {.id = std::move(id), .sealed_value = std::move(sealed)};
}

model::RuleHeader seal_header(const Vault& vault, const std::string& tenant, const model::RuleHeader& given) {
  const std::string text(sys::trim(given.text.value.value()));
  const std::vector<model::HeaderPiece> pieces = model::parse_header_text(text);
  model::RuleHeader header{.name = given.name};
  for (const model::HeaderPiece& piece : pieces) {
    if (piece.kind == PieceKind::literal) continue;
    std::vector<std::string>& names = piece.kind == PieceKind::token ? header.tokens : header.secrets;
    if (std::ranges::find(names, piece.text) == names.end()) names.push_back(piece.text);
    if (piece.proof.empty()) continue;
    header.is_on_request = true;
    if (!sys::equal_in_constant_time(piece.proof, proof_for(vault, piece.text))) {
      throw Error(ErrorKind::invalid, "the header {} has a randomized placeholder that is no secret's",
                  given.name);
    }
  }
  header.text =
      seal_text(vault, tenant, {.value = text, .masked = model::literals_to_mask(given.name, pieces)});
  return header;
}

// A value never moves to another host or header.
const model::RuleHeader& header_to_keep(const model::NetworkPolicy& before, const std::string& host,
                                        const std::string& name) {
  for (const model::HeaderRule& rule : before.header_rules) {
    for (const model::RuleHeader& header : rule.headers) {
      if (rule.host == host && sys::equal_in_any_case(header.name, name)) return header;
    }
  }
  throw Error(ErrorKind::invalid, "the header {} for {} needs a value, as the sandbox has none to keep", name,
              host);
}

void require_usable_placeholders(const model::NetworkPolicy& policy) {
  std::set<std::string> secrets;
  for (const model::HeaderRule& rule : policy.header_rules) {
    for (const model::RuleHeader& header : rule.headers) {
      secrets.insert(header.secrets.begin(), header.secrets.end());
      for (const std::string& token : header.tokens) {
        if (policy.workload_tokens.contains(token)) continue;
        throw Error(ErrorKind::invalid,
                    "the header {} for {} names the workload token {}, which is not registered", header.name,
                    rule.host, sys::quote(token));
      }
    }
  }
  if (secrets.size() > model::kMaxRuleHeaders)
    throw Error(ErrorKind::invalid, "a policy's headers may name at most {} secrets", model::kMaxRuleHeaders);
}

}  // namespace

void seal_texts(const Vault& vault, const std::string& tenant, model::NetworkPolicy& policy,
                const model::NetworkPolicy& before) {
  for (model::HeaderRule& rule : policy.header_rules) {
    rule.host = model::clean_rule_host(rule.host);
    for (model::RuleHeader& header : rule.headers)
      header = header.text.value ? seal_header(vault, tenant, header)
                                 : header_to_keep(before, rule.host, header.name);
  }
  require_usable_placeholders(policy);

  if (!policy.proxy) return;
  model::SandboxProxy& proxy = *policy.proxy;
  const bool is_same = before.proxy && before.proxy->is_same_login(proxy);
  proxy.password = is_same && !proxy.password.value
                       ? before.proxy->password
                       : seal_text(vault, tenant, {.value = proxy.password.value.value_or("")});
}

std::vector<const model::SealedText*> sealed_texts_of(const model::NetworkPolicy& policy) {
  std::vector<const model::SealedText*> texts;
  for (const model::HeaderRule& rule : policy.header_rules) {
    for (const model::RuleHeader& header : rule.headers) texts.push_back(&header.text);
  }
  if (policy.proxy) texts.push_back(&policy.proxy->password);
  return texts;
}

std::string open_text(const Vault& vault, const std::string& tenant, const model::SealedText& text) {
  return vault.open(tenant, text.id, text.sealed_value.value_or("")).value;
}

std::string placeholder_of(const Vault& vault, const model::Secret& secret) {
  if (!secret.has_random_placeholder) return model::spelling_of({PieceKind::secret, secret.name});
  return model::spelling_of({PieceKind::secret, secret.id, proof_for(vault, secret.id)});
}

}  // namespace paddock::control
