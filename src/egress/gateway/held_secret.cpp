#include "egress/gateway/held_secret.h"

#include "model/header_text.h"

namespace paddock::egress {

HeldSecret::HeldSecret(const model::SecretValue& secret)
    : value(secret.value), aws_key(AwsKey::parse(value)) {
  for (const std::string& target : secret.destinations) destinations.push_back(model::Target::parse(target));
  std::vector<std::string> all;
  for (const std::string& text : secret.masked.value_or(std::vector{value})) add_forms_of(text, all);
  // A header that is not to be masked may happen to have the shape of a key.
  if (aws_key && !all.empty()) {
    add_forms_of(aws_key->secret, all);
    if (aws_key->token.size() >= model::kShortestMasked) add_forms_of(aws_key->token, all);
  }
  forms = std::make_shared<const std::vector<std::string>>(std::move(all));
}

void HeldSecret::add_to(Needles& needles) const {
  if (!forms->empty() && std::ranges::find(needles, forms) == needles.end()) needles.push_back(forms);
}

bool covers_endpoint(const model::Target& target, const Destination& destination) {
  const model::PortRange usual =
      target.scheme == model::Scheme::http ? model::PortRange{80, 80} : model::PortRange{443, 443};
  return target.ports.value_or(usual).contains(destination.port) && covers_host(target.host, destination);
}

bool covers_use(const model::Target& target, const Destination& destination, bool secure,
                const RequestFacts& facts) {
  return !facts.asks_for_echo && covers_endpoint(target, destination) &&
         (secure || target.scheme == model::Scheme::http) &&
         covers_request(target, facts, model::Action::allow);
}

}  // namespace paddock::egress
