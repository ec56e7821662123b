#pragma once

#include "api/call.h"

namespace paddock::api::e2b {

// A template's id is its name, and a namespace before that means nothing: a tenant sees only its own.
struct TemplateName {
  static TemplateName parse(std::string_view text);

  // As the native API writes it.
  std::string reference() const { return tag ? name + ":" + *tag : name; }

  std::string name;
  std::optional<std::string> tag;  // Ours.
};

// Our reference for what E2B calls a template: an id or a name, perhaps with a namespace before it, and a tag
// or a build's id after it. It does not check that there is such a template.
Task<std::string> template_ref_of(const Call& call, std::string name);

// E2B's `default` is our `latest`.
constexpr const char* kLatestTag = "latest";
std::string our_tag(std::string_view tag);
std::string their_tag(std::string_view tag);
// For tags that are to be set.
std::vector<std::string> our_tags(const std::vector<std::string>& tags);

// The built-in template that stands for one of E2B's own images.
std::optional<std::string> built_in_for_image(std::string_view image);

TemplateName template_in_path(const Call& call);

// E2B's are bare UUIDs.
inline std::string their_build_id(const std::string& id) { return id.substr(4); }

}  // namespace paddock::api::e2b
