#include "guest/file_details.h"

#include <sys/xattr.h>

#include "guest/paths.h"
#include "sys/text.h"

namespace paddock::guest {
namespace {

constexpr std::string_view kUserAttributes = "user.";
constexpr std::size_t kMaxAttributeBytes = 4 * kKiB;  // All that ext4 keeps for one file.

// libc's readers of these files are not for threads.
std::map<std::uint32_t, std::string> names_by_number(const char* file) {
  std::map<std::uint32_t, std::string> names;
  const std::string text = sys::read_file_if_exists(file).value_or("");
  for (const std::string_view line : sys::split(text, '\n')) {
    const std::vector<std::string_view> fields = sys::split(line, ':');
    const auto number = sys::parse_number<std::uint32_t>(fields.size() > 2 ? fields[2] : "");
    if (number) names.emplace(*number, sys::as_utf8(fields[0]));
  }
  return names;
}

std::vector<std::string> attribute_names(const std::string& path, std::string_view prefix) {
  std::array<char, kMaxAttributeBytes> list;
  const ssize_t size = std::max<ssize_t>(::listxattr(path.c_str(), list.data(), list.size()), 0);
  std::vector<std::string> names;
  for (const std::string_view name : sys::split({list.data(), static_cast<std::size_t>(size)}, '\0')) {
    if (name.starts_with(prefix)) names.emplace_back(name);
  }
  return names;
}

model::FileAttributes attributes_of(const std::string& path) {
  model::FileAttributes attributes;
  for (const std::string& name : attribute_names(path, kUserAttributes)) {
    std::array<char, kMaxAttributeBytes> value;
    const ssize_t size = ::getxattr(path.c_str(), name.c_str(), value.data(), value.size());
    if (size < 0) continue;
    attributes[sys::as_utf8(name.substr(kUserAttributes.size()))] =
        sys::as_utf8({value.data(), static_cast<std::size_t>(size)});
  }
  return attributes;
}

void follow_link(const std::string& path, model::FileDetails& details) {
  std::error_code dangling;
  const fs::path target = fs::canonical(path, dangling);
  struct stat status{};
  if (dangling || ::stat(target.c_str(), &status) != 0) return;
  const model::FileInfo there = describe(target, status);
  details.final_path = there.path;
  details.final_type = there.file_type;
  details.final_mode = there.mode;
}

}  // namespace

void add_details(std::vector<model::FileInfo>& entries) {
  auto users = names_by_number("/etc/passwd");
  auto groups = names_by_number("/etc/group");
  for (model::FileInfo& entry : entries) {
    model::FileDetails& details = entry.details.emplace();
    details.owner = users.emplace(entry.owner_uid, std::to_string(entry.owner_uid)).first->second;
    details.group = groups.emplace(entry.owner_gid, std::to_string(entry.owner_gid)).first->second;
    details.attributes = attributes_of(entry.path);
    if (entry.symlink_target) follow_link(entry.path, details);
  }
}

void replace_attributes(const std::string& path, const std::string& prefix,
                        const model::FileAttributes& attributes) {
  const std::string whole_prefix = std::string(kUserAttributes) + prefix;
  for (const std::string& name : attribute_names(path, whole_prefix))
    check_path(::removexattr(path.c_str(), name.c_str()), "clear the metadata of", path);
  for (const auto& [name, value] : attributes) {
    check_path(::setxattr(path.c_str(), (whole_prefix + name).c_str(), value.data(), value.size(), 0),
               "set the metadata of", path);
  }
}

}  // namespace paddock::guest
