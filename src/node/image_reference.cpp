#include "node/image_reference.h"

#include "model/recipe.h"
#include "sys/text.h"

namespace paddock::node {
namespace {

constexpr std::string_view kDockerHub = "docker.io";
constexpr std::size_t kMaxImageName = 255;
constexpr std::size_t kMaxImageTag = 128;

// Letters and digits, with some of `marks` between them.
bool is_marked_word(std::string_view text, std::string_view marks) {
  return !text.empty() && sys::is_word(text, marks) && marks.find(text.front()) == std::string_view::npos &&
         marks.find(text.back()) == std::string_view::npos;
}

bool is_registry_address(std::string_view text) {
  const auto parts = sys::split(text, ':');
  const auto is_label = [](std::string_view label) { return is_marked_word(label, "-"); };
  return parts.size() <= 2 && std::ranges::all_of(sys::split(parts[0], '.'), is_label) &&
         (parts.size() == 1 || sys::parse_number<std::uint16_t>(parts[1]).value_or(0) != 0);
}

bool is_repository_path(std::string_view text) {
  const auto is_part = [](std::string_view part) { return is_marked_word(part, "._-"); };
  return sys::to_lower(text) == text && std::ranges::all_of(sys::split(text, '/'), is_part);
}

bool is_image_tag(std::string_view text) {
  return !text.empty() && text.size() <= kMaxImageTag && sys::is_word(text, "._-") && text[0] != '.' &&
         text[0] != '-';
}

}  // namespace

ImageReference ImageReference::parse(std::string_view text) {
  const auto require = [whole = text](bool holds, std::string_view problem) {
    if (holds) return;
    // What comes before an "@" may be a login, put where a URL has it.
    const std::size_t at = whole.rfind('@');
    const bool may_hold_login = at != std::string_view::npos && whole.find('/', at) != std::string_view::npos;
    throw Error(ErrorKind::invalid,
                "{} is no image in a registry, such as python:3.12 or ghcr.io/owner/name:tag: {}",
                sys::quote(may_hold_login ? whole.substr(at) : whole), problem)
        .with("field", "reference");
  };
  constexpr std::string_view kScheme = "docker://";
  if (text.starts_with(kScheme)) text.remove_prefix(kScheme.size());

  ImageReference image{.registry = std::string(kDockerHub), .path = "", .tag = "latest", .digest = ""};
  if (const std::size_t at = text.find('@'); at != std::string_view::npos) {
    image.digest = text.substr(at + 1);
    require(model::is_digest(image.digest), "after `@` come sha256: and 64 digits");
    text = text.substr(0, at);
  }
  const std::string_view first = text.substr(0, text.find('/'));
  if (first != text && (first == "localhost" || first.find_first_of(".:") != std::string_view::npos)) {
    require(is_registry_address(first), "its registry is not a host and a port");
    image.registry = sys::to_lower(first);
    text.remove_prefix(first.size() + 1);
  }
  if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
    image.tag = text.substr(colon + 1);
    require(is_image_tag(image.tag), "a tag has up to 128 letters, digits, `.`, `_` and `-`");
    text = text.substr(0, colon);
  }
  require(is_repository_path(text), "a name has small letters and digits, with `.`, `_`, `-` or `/` between");
  if (image.registry == "index.docker.io") image.registry = kDockerHub;
  const bool is_official = image.registry == kDockerHub && text.find('/') == std::string_view::npos;
  image.path = fmt::format("{}{}", is_official ? "library/" : "", text);
  require(image.registry.size() + image.path.size() < kMaxImageName, "it is too long");
  if (!image.digest.empty()) image.tag.clear();
  return image;
}

ImageReference ImageReference::at(std::string new_digest) const {
  if (!model::is_digest(new_digest))
    throw Error(ErrorKind::invalid, "{} is no SHA-256 digest", sys::quote(new_digest));
  return {.registry = registry, .path = path, .tag = "", .digest = std::move(new_digest)};
}

std::string ImageReference::text() const {
  return fmt::format("{}/{}{}", registry, path, digest.empty() ? ":" + tag : "@" + digest);
}

}  // namespace paddock::node
