#include "cli/build_context.h"

#include <fnmatch.h>

#include "sys/text.h"

namespace paddock::cli {
namespace {

// The Dockerfile travels here, with rules that hide only this folder from COPY. So buildah does not apply the
// user's rules a second time, in its own way.
constexpr std::string_view kDockerfileFolder = ".paddock-build";

// As a shell matches it, but a source that exists is no glob.
bool matches_source_part(const std::string& part, std::string_view name, bool is_glob) {
  return is_glob ? ::fnmatch(part.c_str(), std::string(name).c_str(), FNM_PERIOD) == 0 : part == name;
}

}  // namespace

BuildContext::BuildContext(fs::path folder) : folder_(std::move(folder)) {
  if (!fs::is_directory(folder_))
    throw Error(ErrorKind::invalid, "{} is not a folder (name a Dockerfile with -f)",
                sys::quote(folder_.native()));
}

std::optional<fs::path> BuildContext::usual_recipe() const {
  const fs::path file = folder_ / "paddock-recipe.json";
  return fs::exists(file) ? std::optional(file) : std::nullopt;
}

fs::path BuildContext::usual_dockerfile() const {
  for (const char* name : {"Dockerfile", "dockerfile", "Containerfile"}) {
    if (fs::exists(folder_ / name)) return folder_ / name;
  }
  throw Error(ErrorKind::invalid,
              "{} has no Dockerfile, Containerfile or paddock-recipe.json (name one with -f or --recipe)",
              sys::quote(folder_.native()));
}

sys::IgnoreRules BuildContext::read_rules(const std::optional<fs::path>& dockerfile) const {
  std::vector<fs::path> files{folder_ / ".dockerignore", folder_ / ".containerignore"};
  if (dockerfile)
    files.insert(files.begin(),
                 {dockerfile->native() + ".dockerignore", dockerfile->native() + ".containerignore"});
  for (const fs::path& file : files) {
    if (!fs::exists(fs::symlink_status(file))) continue;
    const std::string text = sys::read_file(file);
    try {
      return sys::IgnoreRules(text);
    } catch (const Error& error) {
      throw Error(ErrorKind::invalid, "{}: {}", file.native(), error.what());
    }
  }
  return {};
}

std::string BuildContext::place_of(const fs::path& dockerfile) {
  return fmt::format("{}/{}", kDockerfileFolder, sys::as_utf8(dockerfile.filename().native()));
}

sys::Packing BuildContext::for_dockerfile(const fs::path& dockerfile) const {
  return {.pick =
              [rules = read_rules(dockerfile)](std::string_view path) {
                return path == kDockerfileFolder ? sys::Pick::leave : rules.pick(path);
              },
          .additions = {{place_of(dockerfile), sys::read_file(dockerfile)},
                        {place_of(dockerfile) + ".dockerignore", std::string(kDockerfileFolder)}}};
}

sys::Packing BuildContext::for_copy(const std::string& source, bool& matched) const {
  std::vector<std::string> parts;
  for (const std::string_view part : sys::split(source, '/')) {
    if (!part.empty() && part != ".") parts.emplace_back(part);
  }
  matched = parts.empty();
  std::error_code ignored;
  const bool is_glob = !fs::exists(fs::symlink_status(folder_ / source, ignored));
  return {.pick = [rules = read_rules({}), parts, is_glob, &matched](std::string_view path) {
    const std::vector<std::string_view> names = sys::split(path, '/');
    // The folders above it have matched already.
    if (names.size() <= parts.size() && !matches_source_part(parts[names.size() - 1], names.back(), is_glob))
      return sys::Pick::leave;
    const sys::Pick pick = rules.pick(path);
    if (pick != sys::Pick::take) return pick;
    if (names.size() < parts.size()) return sys::Pick::look_inside;
    matched = true;
    return pick;
  }};
}

}  // namespace paddock::cli
