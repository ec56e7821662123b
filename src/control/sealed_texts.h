#pragma once

#include "control/vault.h"

// The parts of a policy that are stored only sealed: its headers' values, and its proxy's password.
namespace paddock::control {

// No stored secret's name has a colon.
constexpr std::string_view kOwnPrefix = "own:";

// Seals those that came with `policy`, and carries over from `before` those that it gives no value.
void seal_texts(const Vault& vault, const std::string& tenant, model::NetworkPolicy& policy,
                const model::NetworkPolicy& before);
std::vector<const model::SealedText*> sealed_texts_of(const model::NetworkPolicy& policy);
std::string open_text(const Vault& vault, const std::string& tenant, const model::SealedText& text);

// What stands for the secret in a header rule.
std::string placeholder_of(const Vault& vault, const model::Secret& secret);

}  // namespace paddock::control
