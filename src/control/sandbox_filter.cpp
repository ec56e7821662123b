#include "control/sandbox_filter.h"

namespace paddock::control {
namespace {

std::string metadata_text(const json::value& value) {
  return value.is_string() ? std::string(value.get_string()) : json::serialize(value);
}

std::size_t hash_of_entry(const std::string& key, const std::string& text) {
  return std::hash<std::string>()(key + '\0' + text);
}

}  // namespace

bool SandboxFilter::allows(model::SandboxState state) const {
  return states.empty() || std::ranges::find(states, state) != states.end();
}

bool SandboxFilter::matches(const model::Sandbox& sandbox) const {
  const model::Metadata& present = sandbox.request.metadata;
  if (template_name && *template_name != model::template_name_in(sandbox.request.template_ref)) return false;
  return allows(sandbox.state) && std::ranges::all_of(metadata, [&](const auto& wanted) {
           const auto found = present.find(wanted.first);
           return found != present.end() && metadata_text(found->second) == wanted.second;
         });
}

MetadataDigest digest_of(const model::Metadata& metadata) {
  MetadataDigest digest;
  for (const auto& [key, value] : metadata) digest.push_back(hash_of_entry(key, metadata_text(value)));
  std::ranges::sort(digest);
  return digest;
}

MetadataDigest digest_of(const SandboxFilter& filter) {
  MetadataDigest digest;
  for (const auto& [key, text] : filter.metadata) digest.push_back(hash_of_entry(key, text));
  std::ranges::sort(digest);
  return digest;
}

}  // namespace paddock::control
