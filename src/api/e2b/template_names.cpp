#include "api/e2b/template_names.h"

#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api::e2b {

TemplateName TemplateName::parse(std::string_view text) {
  text.remove_prefix(text.find('/') + 1);
  const std::size_t colon = text.find(':');
  TemplateName parsed{.name = sys::to_lower(text.substr(0, colon)), .tag = std::nullopt};
  if (colon != std::string_view::npos) parsed.tag = our_tag(text.substr(colon + 1));
  return parsed;
}

Task<std::string> template_ref_of(const Call& /*call*/, std::string name) {
  if (const std::optional<std::string> built_in = built_in_for_image(name)) co_return *built_in;
  const TemplateName parsed = TemplateName::parse(name);
  co_return parsed.tag == kLatestTag ? parsed.name : parsed.reference();
}

std::string our_tag(std::string_view tag) { return std::string(tag == "default" ? kLatestTag : tag); }

std::string their_tag(std::string_view tag) { return std::string(tag == kLatestTag ? "default" : tag); }

std::vector<std::string> our_tags(const std::vector<std::string>& tags) {
  constexpr std::size_t kMostAtOnce = 1000;
  if (tags.size() > kMostAtOnce)
    throw Error(ErrorKind::invalid, "a request may name at most {} tags", kMostAtOnce);
  std::vector<std::string> ours;
  for (const std::string& tag : tags) {
    if (sys::is_id(tag, "")) throw Error(ErrorKind::invalid, "a tag may not be a UUID, which names a build");
    if (std::ranges::count(ours, our_tag(tag)) == 0) ours.push_back(our_tag(tag));
  }
  return ours;
}

std::optional<std::string> built_in_for_image(std::string_view image) {
  constexpr std::string_view kUsualTag = ":latest";
  if (image.ends_with(kUsualTag)) image.remove_suffix(kUsualTag.size());
  const std::string_view first = image.substr(0, image.find('/') + 1);
  if (first == "localhost/" || first.find_first_of(".:") != std::string_view::npos)
    image.remove_prefix(first.size());
  if (image == "e2bdev/base") return model::kBaseTemplate;
  if (image == "e2bdev/code-interpreter" || image == "e2bdev/code-interpreter-v1")
    return model::kInterpreterTemplate;
  return std::nullopt;
}

TemplateName template_in_path(const Call& call) {
  return TemplateName::parse(call.parameters.find("template_id")->second);
}

}  // namespace paddock::api::e2b
